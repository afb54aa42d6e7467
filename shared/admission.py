"""The configuration that admission applies. The controller reads it too, to know a stale stamp."""

from dataclasses import dataclass

from shared import labels
from shared.settings import ServerSettings, boolean, list_of, matching, one_of, setting
from shared.wire import Json

SAFETY_RULES = (
    "hostNetwork",
    "hostPID",
    "hostIPC",
    "hostPath",
    "serviceAccountName",
    "privileged",
    "allowPrivilegeEscalation",
    "capabilities",
    "istio",
)


@dataclass(frozen=True)
class AdmissionSettings(ServerSettings):
    pod_spec_patch: str = setting(str, "", "File with the operator's PodSpec patch, as YAML or JSON")
    enable_istio: bool = setting(boolean, "false", "Run pool pods in an Istio mesh", "ENABLE_ISTIO")
    istio_inject: bool = setting(boolean, "false", "Ask for a sidecar in namespaces that do not choose")
    istio_revision: str = setting(
        matching(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?", "an Istio revision"),
        "",
        "Ask for the sidecar of this Istio revision",
    )
    allow_unsafe: tuple[str, ...] = setting(
        list_of(one_of(*SAFETY_RULES)), "", "Safety rules that Environments may break, comma-separated"
    )

    def stamp(self, patch: Json) -> str:
        istio = [self.istio_inject, self.istio_revision] if self.enable_istio else None
        return labels.digest([patch, istio, sorted(set(self.allow_unsafe))])
