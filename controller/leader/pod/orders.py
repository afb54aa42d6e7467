"""The body of a fetcher's /specialize: Fission's, and a part of our own for the built-in fetcher."""

import math

from controller.core.resolve import ResolvedFunction
from controller.records import Environment, Key, Mount, Pod
from controller.settings import Settings
from shared.wire import Json


def shared_filename(uid: str, revision: str) -> str:
    """Each revision has its own: Fission's fetcher keeps a file that exists, and runtimes cache by path."""
    return f"{uid}-{revision}"


def specialize(
    resolved: ResolvedFunction,
    environment: Environment,
    pod: Pod,
    timeout: float = Settings.specialization_timeout,
    epoch: int = 0,
    state_token: str = "",
) -> Json:
    function, package = resolved.function, resolved.package
    key, uid = function.origin
    filename = "user" if environment.version == 1 else "deployarchive"
    if environment.shared and environment.version > 1:
        filename = shared_filename(function.uid, resolved.revision)
    body = {
        "FetchReq": {
            "fetchType": 1,
            "package": {**_named(package.key), "resourceVersion": str(package.version)},
            "url": "",
            "storagesvcurl": "",
            "filename": filename,
            "secretList": list(map(_mounted, function.secrets)) or None,
            "configMapList": list(map(_mounted, function.config_maps)) or None,
            "keeparchive": environment.keep_archive,
        },
        "LoadReq": {
            "filepath": f"/userfunc/{filename}",
            "functionName": function.entrypoint,
            "url": "",
            "FunctionMetadata": {
                **_named(key),
                "uid": uid,
                "generation": function.generation,
            },
            "envVersion": environment.version,
        },
    }
    ours: Json = {
        "podUID": pod.uid,
        "epoch": epoch,
        "archive": package.archive,
        "timeoutSeconds": math.ceil(timeout),
    }
    if state_token:  # not in LoadReq, which goes on to the runtime
        ours["stateToken"] = {"namespace": key.namespace, "keyspace": function.keyspace, "token": state_token}
    return body | {"Warmpool": ours} if pod.builtin_fetcher else body


def _named(key: Key) -> Json:
    return {"namespace": key.namespace, "name": key.name}


def _mounted(mount: Mount) -> Json:
    return _named(mount.key) | ({"mountPath": mount.path} if mount.path else {})
