"""Refuses an Environment that could reach the node, another ServiceAccount or the fetcher's secrets."""

import contextlib
from collections.abc import Collection, Iterator

from shared import labels, wire
from shared.podspec import merge, schema, spelling
from shared.wire import Json, Malformed

TOKEN_VOLUME, STATE_VOLUME = "warmpool-token", "warmpool-state"

_PODSPEC, _CONTAINER = "runtime.podspec", "runtime.container"
ISTIO_VOLUMES = "sidecar.istio.io/userVolume"
_POD_RULES = {
    "hostNetwork": "hostNetwork",
    "hostPID": "hostPID",
    "hostIPC": "hostIPC",
    "serviceAccountName": "serviceAccountName",
    "serviceAccount": "serviceAccountName",
    "shareProcessNamespace": "hostPID",  # /proc would show the fetcher's files and variables
    "automountServiceAccountToken": "",
}
# Any other field could make the fetcher run the author's code, or send its token elsewhere.
_FETCHER_FIELDS = ("name", "resources", "resizePolicy", "securityContext", "imagePullPolicy")

# A field, and the rule that an operator can relax to allow it ("" if there is none).
Findings = Iterator[tuple[str, str]]


def check_environment(podspec: Json, container: Json, allowed: Collection[str]) -> Json:
    """Gives the podspec as it will be merged. Raises Malformed, naming the first field that is mistyped, has
    no place in a merge, or breaks a rule outside `allowed`."""
    podspec = schema.read(podspec, "PodSpec", _PODSPEC)
    merged, findings = merge.merge_checked({}, podspec, path=_PODSPEC), list(_pod(podspec))
    if container:
        merge.merge_container({}, container, _CONTAINER)
        findings += _container(schema.read(container, "Container", _CONTAINER), _CONTAINER)
    for field, rule in findings:
        if not rule:
            raise Malformed(f"{field} is not allowed: it would expose the fetcher's credentials or state")
        if rule not in allowed:
            raise Malformed(f"{field} is not allowed (safety rule {rule})")
    return merged


def check_secrets(podspec: Json, container: Json, annotations: Json, private: Collection[str]) -> None:
    """For the Secrets whose names the operator chose, which only the controller is told."""
    written: Json = {_PODSPEC: podspec, _CONTAINER: container}
    with contextlib.suppress(Malformed):  # Istio's injector, which reads it in any case, adds nothing then
        volumes = wire.decode(str(annotations.get(ISTIO_VOLUMES, "")).encode())
        kind = "[]Volume" if isinstance(volumes, list) else "{}Volume"
        written[f"annotation {ISTIO_VOLUMES}"] = spelling.Reading(volumes, kind).value
    for path, value in written.items():
        for field, _ in _key_references(schema.read(value, "any", path), path, private):
            raise Malformed(f"{field} is not allowed: that Secret holds the platform's keys")


def _pod(spec: Json) -> Findings:
    for field, rule in _POD_RULES.items():
        if spec.get(field):
            yield f"{_PODSPEC}.{field}", rule
    yield from _host_process(spec, _PODSPEC)
    for volume in spec.get("volumes", ()):
        yield from _volume(volume, f"{_PODSPEC}.volumes[{volume.get('name', '')}]")
    for group in ("containers", "initContainers", "ephemeralContainers"):
        for container in spec.get(group, ()):
            path = f"{_PODSPEC}.{group}[{container.get('name', '')}]"
            yield from _container(container, path)
            if container.get("name") == labels.FETCHER_CONTAINER:
                yield from ((f"{path}.{key}", "") for key in container if key not in _FETCHER_FIELDS)
            if container.get("targetContainerName") == labels.FETCHER_CONTAINER:
                yield f"{path}.targetContainerName", ""


def _volume(volume: Json, path: str) -> Findings:
    if volume.get("name") in (TOKEN_VOLUME, STATE_VOLUME):
        yield path, ""
    if "hostPath" in volume:
        yield f"{path}.hostPath", "hostPath"
    for index, source in enumerate(volume.get("projected", {}).get("sources", ())):
        if "serviceAccountToken" in source:  # with any audience: we cannot know the API server's
            yield f"{path}.projected.sources[{index}].serviceAccountToken", "serviceAccountName"
    yield from _key_references(volume, path)


def _container(container: Json, path: str) -> Findings:
    context = container.get("securityContext", {})
    for field in ("privileged", "allowPrivilegeEscalation"):
        if context.get(field):
            yield f"{path}.securityContext.{field}", field
    for name in context.get("capabilities", {}).get("add", ()):
        if name != "NET_BIND_SERVICE":
            yield f"{path}.securityContext.capabilities.add[{name}]", "capabilities"
    yield from _host_process(container, path)
    for group in ("volumeMounts", "volumeDevices"):
        for mount in container.get(group, ()):
            if mount.get("name") in (TOKEN_VOLUME, STATE_VOLUME):
                yield f"{path}.{group}[{mount['name']}]", ""
    yield from _key_references(container, path)


def _host_process(owner: Json, path: str) -> Findings:
    if owner.get("securityContext", {}).get("windowsOptions", {}).get("hostProcess"):
        yield f"{path}.securityContext.windowsOptions.hostProcess", "privileged"


def _key_references(value: object, path: str, private: Collection[str] = labels.PRIVATE_SECRETS) -> Findings:
    """Kubernetes names a Secret in many places, always in or just under a field with "secret" in its name."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _key_references(item, f"{path}[{index}]", private)
    elif isinstance(value, dict):
        for key, item in value.items():
            name = item.get("name") if isinstance(item, dict) else item
            if isinstance(name, str) and name in private and "secret" in key.lower():
                yield f"{path}.{key}", ""
            yield from _key_references(item, f"{path}.{key}", private)
