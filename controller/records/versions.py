"""Fission's FunctionVersion and FunctionAlias.

A published version is served as a Function of its own, named `function:version`, with the UID of its
FunctionVersion. So it has its own pods, limits and Service, and no unversioned call can reach them.
"""

from dataclasses import dataclass, replace
from typing import Self

from controller.records.fission import identity
from controller.records.function import IMMEDIATE, Function, Version
from controller.records.meta import Key
from shared.wire import Fields, Json

_INHERITED = ("deleting", "serve", "queue", "headroom", "idle_timeout")


def version_key(function: Key, version: str) -> Key:
    return Key(function.namespace, f"{function.name}:{version}") if version else function


def split(key: Key) -> tuple[Key, str]:
    """The Function, and the version if the key names one."""
    name, _, version = key.name.partition(":")
    return Key(key.namespace, name), version


def inherited(live: Function) -> Json:
    """All that its versions depend on. As in Fission, they have its annotations and its idle timeout."""
    return {field: getattr(live, field) for field in (*_INHERITED, "uid", "generation")}


@dataclass(frozen=True, slots=True)
class FunctionVersion:
    name: str
    function: Key
    function_uid: str
    snapshot: Function

    @classmethod
    def parse(cls, raw: Json) -> Self:
        (key, uid), spec = identity(raw), Fields(raw).child("spec")
        function = Key(key.namespace, spec.get("functionName", ""))
        generation = spec.get("functionGeneration", 0)
        metadata = {**version_key(function, key.name)._asdict(), "uid": uid, "generation": generation}
        snapshot = Function.parse({"metadata": metadata, "spec": spec.raw.get("snapshot")})
        return cls(key.name, function, spec.get("functionUID", ""), snapshot)

    def served_as(self, live: Function, *, aliased: bool) -> Function | None:
        if live.uid != self.function_uid:
            return None
        snapshot = self.snapshot
        older_pods = max(snapshot.retain_pods, 1) if aliased else 0
        return replace(
            snapshot,
            version=Version(self.name, live.key, live.uid, aliased),
            **{field: getattr(live, field) for field in _INHERITED},
            retain_pods=snapshot.retain_pods if snapshot.generation == live.generation else older_pods,
            rollout=IMMEDIATE,  # its spec never changes, and `safe` would give every version a trial load
            provisioning=None,
            package_version="",  # which is that of the Package that was copied
        )


@dataclass(frozen=True, slots=True)
class Alias:
    key: Key
    function: Key
    versions: frozenset[str]  # that it sends calls to
    secondary: str  # the one of them that gets only a share

    @classmethod
    def parse(cls, raw: Json) -> Self:
        key, spec, status = identity(raw)[0], Fields(raw).child("spec"), Fields(raw).child("status")
        secondary = spec.get("secondaryVersion", "")
        names = {spec.get("version", ""), status.get("resolvedVersion", ""), secondary}
        return cls(key, Key(key.namespace, spec.get("functionName", "")), frozenset(names - {""}), secondary)
