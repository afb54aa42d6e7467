"""Keeps right the fields that were computed from others before the pod reached us.

The API server runs its own admission plugins again after a webhook's change. So what they derived from a
field that is about to change only has to be taken out.
"""

from shared import labels
from shared.wire import Json

_FETCHER_USER = 10001  # the image's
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
        spec["tolerations"] = [
            toleration
            for toleration in spec["tolerations"]
            if toleration not in _DEFAULT_TOLERATIONS or not _covers(overlay["tolerations"], toleration)
        ]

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


def unprivileged_fetcher(spec: Json) -> Json:
    """Our fetcher must not be root, and the kubelet would not start it if it inherited the pod's user 0."""
    if (spec.get("securityContext") or {}).get("runAsUser") != 0:
        return spec
    containers = list(spec.get("containers") or ())
    for index, container in enumerate(containers):
        context = container.get("securityContext") or {}
        if container.get("name") == labels.FETCHER_CONTAINER and context.get("runAsNonRoot"):
            containers[index] = {**container, "securityContext": {"runAsUser": _FETCHER_USER, **context}}
    return {**spec, "containers": containers}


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
