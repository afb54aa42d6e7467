"""The order to load a function."""

import math

from controller.core.resolve import ResolvedFunction
from controller.records import Environment, Mount
from shared import protocol


def shared_filename(uid: str, revision: str) -> str:
    """Each revision has its own: Fission's fetcher keeps a file that exists, and runtimes cache by path."""
    return f"{uid}-{revision}"


def load(
    inputs: ResolvedFunction,
    environment: Environment,
    to: protocol.Addressee | None,
    timeout: float,
    token: str = "",
) -> protocol.Load:
    function, package = inputs.function, inputs.package
    key, uid = function.origin
    filename = "user" if environment.version == 1 else "deployarchive"
    if environment.shared and environment.version > 1:
        filename = shared_filename(function.uid, inputs.revision)
    return protocol.Load(
        package=protocol.Reference(*package.key),
        package_version=str(package.version),
        filename=filename,
        keep_archive=environment.keep_archive,
        secrets=_mounts(function.secrets),
        config_maps=_mounts(function.config_maps),
        runtime=protocol.runtime_request(
            protocol.Reference(*key), uid, function.generation, function.entrypoint, environment.version
        ),
        to=to,
        archive=package.archive,
        timeout=math.ceil(timeout),
        state_token=protocol.StateToken(key.namespace, function.keyspace, token) if token else None,
    )


def _mounts(mounts: tuple[Mount, ...]) -> tuple[protocol.Mount, ...]:
    return tuple(protocol.Mount(protocol.Reference(*mount.key), mount.path) for mount in mounts)
