"""The webhook's settings for pool pods. The controller has them too, to find pods admitted with others."""

from dataclasses import dataclass

from shared import labels
from shared.settings import ServerSettings, boolean, list_of, matching, one_of, setting
from shared.wire import Json

SAFETY_RULES = (
    *("hostNetwork", "hostPID", "hostIPC", "hostPath", "hostPort", "probeHost", "gitRepo"),
    *("privileged", "allowPrivilegeEscalation", "capabilities", "procMount", "sysctls"),
    *("seccomp", "appArmor", "seLinux", "serviceAccountName", "systemPriority", "istio"),
)


@dataclass(frozen=True)
class AdmissionSettings(ServerSettings):
    pod_spec_patch: str = setting(str, "")
    """File with a PodSpec, in YAML or JSON, that is merged into every pool pod."""
    enable_istio: bool = setting(boolean, "false", "ENABLE_ISTIO")
    """Run pool pods in an Istio mesh. Each is then called through a Service, as sidecars require."""
    istio_inject: bool = setting(boolean, "false")
    """Label pods for Istio's sidecar injection. A namespace's istio-injection or istio.io/rev label takes
    precedence."""
    istio_revision: str = setting(matching(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?", "an Istio revision"), "")
    """Label pods for the sidecar of this Istio revision. The namespace's labels take precedence here too."""
    allow_unsafe: tuple[str, ...] = setting(list_of(one_of(*SAFETY_RULES)), "")
    """Safety rules that Environments are allowed to break."""

    def stamp(self, patch: Json) -> str:
        """A digest of these settings and the patch. The webhook puts it on each pod that it admits."""
        istio = [self.istio_inject, self.istio_revision] if self.enable_istio else None
        return labels.digest([patch, istio, sorted(set(self.allow_unsafe))])
