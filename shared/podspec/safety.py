"""Refuses an Environment that could reach the node, another ServiceAccount, or the fetcher and its keys.

The rules include all of Pod Security's baseline level. A field is known by its type in Kubernetes' schema,
so a rule holds wherever that type occurs: in the pod, and in containers of any kind.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from shared import labels, wire
from shared.podspec import merge, schema
from shared.wire import Json, Malformed

TOKEN_VOLUME, STATE_VOLUME = "warmpool-token", "warmpool-state"
RUNTIME_DEFAULT = {"type": "RuntimeDefault"}

_PODSPEC, _CONTAINER = "runtime.podspec", "runtime.container"
_SHARED_VOLUMES = {"userfunc", "secrets", "configmaps", "podinfo"}
_SAFE_SYSCTLS = (
    "kernel.shm_rmid_forced",
    *(f"net.ipv4.ip_{name}" for name in ("local_port_range", "local_reserved_ports")),
    *(f"net.ipv4.{name}" for name in ("ip_unprivileged_port_start", "ping_group_range")),
    *(f"net.ipv4.tcp_{name}" for name in ("syncookies", "fin_timeout", "rmem", "wmem")),
    *(f"net.ipv4.tcp_keepalive_{name}" for name in ("time", "intvl", "probes")),
)

# Each field, with the rule that an operator can relax and then the values that break no rule.
_GUARDED: dict[str, tuple[Any, ...]] = {
    "PodSpec.hostNetwork": ("hostNetwork", False),
    "PodSpec.hostIPC": ("hostIPC", False),
    "PodSpec.hostPID": ("hostPID", False),
    "PodSpec.shareProcessNamespace": ("hostPID", False),  # /proc would show the fetcher's files and variables
    "PodSpec.serviceAccountName": ("serviceAccountName",),
    "PodSpec.serviceAccount": ("serviceAccountName",),
    "VolumeProjection.serviceAccountToken": ("serviceAccountName",),  # any audience may be the API server's
    "VolumeProjection.podCertificate": ("serviceAccountName",),
    "Volume.hostPath": ("hostPath",),
    "Volume.gitRepo": ("gitRepo",),  # the kubelet runs git as root
    "ContainerPort.hostPort": ("hostPort", 0),
    "HTTPGetAction.host": ("probeHost",),
    "TCPSocketAction.host": ("probeHost",),
    "SecurityContext.privileged": ("privileged", False),
    "WindowsSecurityContextOptions.hostProcess": ("privileged", False),
    "SecurityContext.allowPrivilegeEscalation": ("allowPrivilegeEscalation", False),
    "SecurityContext.procMount": ("procMount", "Default"),
    "Capabilities.add": ("capabilities", "NET_BIND_SERVICE"),
    "SeccompProfile.type": ("seccomp", "RuntimeDefault", "Localhost"),
    "AppArmorProfile.type": ("appArmor", "RuntimeDefault", "Localhost"),
    "SELinuxOptions.type": ("seLinux", *(f"container{kind}_t" for kind in ("", "_init", "_kvm", "_engine"))),
    "SELinuxOptions.user": ("seLinux",),
    "SELinuxOptions.role": ("seLinux",),
    "Sysctl.name": ("sysctls", *_SAFE_SYSCTLS),
}
# The older way to choose a profile. After the slash comes a container's name.
_PROFILE_ANNOTATIONS = {
    "container.apparmor.security.beta.kubernetes.io": "appArmor",
    "container.seccomp.security.alpha.kubernetes.io": "seccomp",
    "seccomp.security.alpha.kubernetes.io": "seccomp",
}
# Kubernetes names a Secret in many places, always in or just under a field with that word in its name.
_NAMES_SECRET = re.compile(r"\..*secret", re.IGNORECASE)
_VOLUME_NAMES = ("Volume.name", "VolumeMount.name", "VolumeDevice.name", "FileKeySelector.volumeName")

# Any other field could make the fetcher run the author's code, or send its token elsewhere.
_FETCHER_FIELDS = ("name", "resources", "resizePolicy", "securityContext", "imagePullPolicy")
_TIGHTEST = {
    **dict.fromkeys(("runAsNonRoot", "readOnlyRootFilesystem"), True),
    **dict.fromkeys(("privileged", "allowPrivilegeEscalation"), False),
    **dict.fromkeys(("seccompProfile", "appArmorProfile"), RUNTIME_DEFAULT),
    "capabilities": {"drop": ["ALL"]},
    "procMount": "Default",
}


class Rules:
    """`allowed` are the relaxed ones. Each check raises Malformed, with the name of the first bad field."""

    def __init__(
        self, allowed: Collection[str], patch: Json, secrets: Collection[str] = labels.PRIVATE_SECRETS
    ) -> None:
        self.allowed = allowed
        self._secrets = secrets
        mounts = merge.container(patch, labels.FETCHER_CONTAINER).get("volumeMounts", ())
        self._volumes = {TOKEN_VOLUME, STATE_VOLUME, *(item.get("name") for item in mounts)} - _SHARED_VOLUMES

    def check(self, podspec: Json, container: Json) -> Json:
        """Gives the podspec as it will be merged. A field that is mistyped or cannot be merged is bad too."""
        podspec = schema.read(wire.bounded(podspec, _PODSPEC), "PodSpec", _PODSPEC)
        merged = merge.merge_checked({}, podspec, path=_PODSPEC)
        self._check_fields(podspec, "PodSpec", _PODSPEC)
        if container:
            merge.merge_container({}, container, _CONTAINER)
            self._check_fields(schema.read(container, "Container", _CONTAINER), "Container", _CONTAINER)
        for field in _loosened(merge.container(merged, labels.FETCHER_CONTAINER)):
            raise _exposes(f"{_PODSPEC}.containers[{labels.FETCHER_CONTAINER}].{field}")
        return merged

    def check_annotations(self, annotations: Json) -> None:
        for key, profile in annotations.items():
            prefix, _, container = key.partition("/")
            if (rule := _PROFILE_ANNOTATIONS.get(prefix)) and profile != "runtime/default":
                if container == labels.FETCHER_CONTAINER:
                    raise _exposes(f"annotation {key}")
                if profile and not profile.startswith("localhost/"):
                    self._needs(rule, f"annotation {key}")

    def _check_fields(self, structure: Json, kind: str, path: str) -> None:
        for field, at, value in _walk(structure, kind, path):
            name = value.get("name") if isinstance(value, dict) else value
            if field in _GUARDED and value not in _GUARDED[field][1:]:
                self._needs(_GUARDED[field][0], at)
            elif field == "PodSpec.priorityClassName" and value.startswith("system-"):
                self._needs("systemPriority", at)
            elif (
                (field in _VOLUME_NAMES and value in self._volumes)
                or (field == "PodSpec.automountServiceAccountToken" and value)
                or (field == "EphemeralContainer.targetContainerName" and value == labels.FETCHER_CONTAINER)
            ):
                raise _exposes(at)
            elif isinstance(name, str) and name in self._secrets and _NAMES_SECRET.search(field):
                raise Malformed(f"{at} is not allowed: that Secret holds the platform's keys")

    def _needs(self, rule: str, field: str) -> None:
        if rule not in self.allowed:
            raise Malformed(f"{field} is not allowed (safety rule {rule})")


def _exposes(field: str) -> Malformed:
    return Malformed(f"{field} is not allowed: it would expose the fetcher's credentials or state")


def _loosened(fetcher: Json) -> Iterator[str]:
    yield from (field for field in fetcher if field not in _FETCHER_FIELDS)
    for field, value in fetcher.get("securityContext", {}).items():
        if not (value if field in ("runAsUser", "runAsGroup") else value in ({}, _TIGHTEST.get(field))):
            yield f"securityContext.{field}"


def _walk(value: object, kind: str, path: str, field: str = "") -> Iterator[tuple[str, str, Any]]:
    """Each field at any depth, as `Type.name`, with its path and value. A list gives each of its entries."""
    if isinstance(value, list):
        for index, entry in enumerate(value):
            name = entry.get("name") if isinstance(entry, dict) else entry
            at = f"{path}[{name[:63] if isinstance(name, str) else index}]"
            yield from _walk(entry, kind.removeprefix("[]"), at, field)
        return
    if field:
        yield field, path, value
    if isinstance(value, dict):
        types = schema.types().get(kind, {})
        for key, item in value.items():
            yield from _walk(item, types.get(key, "any"), f"{path}.{key}", f"{kind}.{key}")
