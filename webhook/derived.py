"""Keeps right the fields that were computed from others before the pod reached us.

The API server runs its own admission plugins again after a webhook's change. So what they derived from a
field that is about to change only has to be taken out.
"""

from shared import labels
from shared.podspec import merge, safety
from shared.wire import Json

_CONFINED = {
    **dict.fromkeys(("runAsUser", "runAsGroup"), 10001),  # the image's
    **dict.fromkeys(("seccompProfile", "appArmorProfile"), safety.RUNTIME_DEFAULT),
}
_DEFAULT_GRACE = 30
_DEFAULT_TOLERATIONS = [
    {
        "key": f"node.kubernetes.io/{key}",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 300,
    }
    for key in ("not-ready", "unreachable")
]


def prepare(spec: Json, overlay: Json, written: dict[str, Json], fetcher: str) -> Json:
    """`spec`, fit to have `overlay` merged in. `written` has the template's resources, by container."""
    spec = dict(spec)
    if overlay.get("priorityClassName", spec.get("priorityClassName")) != spec.get("priorityClassName"):
        spec.pop("priority", None)
        spec.pop("preemptionPolicy", None)
    if overlay.get("runtimeClassName", spec.get("runtimeClassName")) != spec.get("runtimeClassName"):
        spec.pop("overhead", None)
    if overlay.get("tolerations") and spec.get("tolerations"):  # the first that matches a taint counts
        replaced = [default for default in _DEFAULT_TOLERATIONS if _covers(overlay["tolerations"], default)]
        spec["tolerations"] = [toleration for toleration in spec["tolerations"] if toleration not in replaced]

    resized = {item["name"] for item in overlay.get("containers", ()) if item.get("resources")}
    grace = spec.get("terminationGracePeriodSeconds")
    before: int = _DEFAULT_GRACE if grace is None else grace
    after = overlay.get("terminationGracePeriodSeconds", before)
    containers = []
    for container in spec.get("containers") or ():
        name = container.get("name")
        if name in resized and name in written:
            container = {**container, "resources": written[name]}
        if after != before and (name in written or not written):
            container = _waiting(container, before, after, fetcher)
        containers.append(container)
    return {**spec, "containers": containers} if containers else spec


def confined_fetcher(spec: Json, patch: Json, podspec: Json) -> Json:
    """Pins what the fetcher would inherit from the Environment. The operator has the last word on it."""
    if not (fetcher := merge.container(spec, labels.FETCHER_CONTAINER)):
        return spec
    own, pod, operators, authors = map(_context, (fetcher, spec, patch, podspec))
    looser = [field for field in ("runAsUser", "runAsGroup") if authors.get(field) == 0]
    looser += [field for field in ("seccompProfile", "appArmorProfile") if field in authors]
    if own.get("runAsNonRoot") and pod.get("runAsUser") == 0:  # the kubelet would not start it
        looser.append("runAsUser")
    pinned = {field: operators.get(field) or _CONFINED[field] for field in looser}
    if "type" in authors.get("seLinuxOptions", ()):  # the level stays the pod's, for the volumes they share
        kind = operators.get("seLinuxOptions", {}).get("type", "container_t")
        pinned["seLinuxOptions"] = pod["seLinuxOptions"] | {"type": kind}
    context = pinned | own | _context(merge.container(patch, labels.FETCHER_CONTAINER))
    confined = {**fetcher, "securityContext": context} if context else fetcher
    return {**spec, "containers": [confined if item is fetcher else item for item in spec["containers"]]}


def _context(owner: Json) -> Json:
    return owner.get("securityContext") or {}


def one_account(overlay: Json) -> Json:
    """`serviceAccount` is an old name of `serviceAccountName`, and the pod arrives with both filled in."""
    account = overlay.get("serviceAccountName") or overlay.get("serviceAccount")
    return {**overlay, "serviceAccountName": account, "serviceAccount": account} if account else overlay


def _covers(tolerations: list[Json], default: Json) -> bool:
    return any(
        item.get("key", default["key"]) == default["key"] and item.get("effect", "NoExecute") == "NoExecute"
        for item in tolerations
    )


def _waiting(container: Json, before: int, after: int, fetcher: str) -> Json:
    """The container with warmpool's preStop hook lasting `after` seconds. A user's own hook stays."""
    lifecycle = dict(container.get("lifecycle") or {})
    hook = lifecycle.pop("preStop", None) or {}
    call = hook.get("httpGet") or {}
    if call.get("path") == f"{labels.PRESTOP_PATH}/{before}":
        hook = {"httpGet": {**call, "path": f"{labels.PRESTOP_PATH}/{after}"}}
    elif hook == {"sleep": {"seconds": before}} or (not hook and before == 0 and fetcher == "fission"):
        hook = {"sleep": {"seconds": after}}
    elif not hook and before == 0 and fetcher == "builtin":
        hook = {"httpGet": {"path": f"{labels.PRESTOP_PATH}/{after}", "port": labels.FETCHER_PORT}}
    else:
        return container
    if after > 0:
        lifecycle["preStop"] = hook
    rest = {key: value for key, value in container.items() if key != "lifecycle"}
    return {**rest, "lifecycle": lifecycle} if lifecycle else rest
