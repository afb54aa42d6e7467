"""Fission's Environment, with Fission's defaults."""

from dataclasses import dataclass, field, replace
from typing import Self

from controller.records import quantities
from controller.records.annotations import Annotations
from controller.records.fission import MAX_POOL_SIZE, count, identity
from controller.records.meta import Key, few
from shared import labels
from shared.podspec.spelling import Reading
from shared.wire import Fields, Json, Malformed, bounded

DEFAULT_GRACE = 90


@dataclass(frozen=True, slots=True)
class Environment:
    key: Key
    uid: str
    error: str = ""
    ignored: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    version: int = 1
    poolsize: int = 0
    min_size: int | None = None
    max_size: int | None = None
    shared: bool = False  # one pod holds all of its functions
    image: str = ""
    container: Json = field(default_factory=dict)
    podspec: Json = field(default_factory=dict)
    resources: Json = field(default_factory=dict)
    pull_secret: str = ""
    grace: int = DEFAULT_GRACE
    external_network: bool = False
    keep_archive: bool = False

    runtime_hash: str = ""
    """Changes when a loaded pod no longer matches. It is stored on pods, so its recipe must not change."""

    @property
    def object_reference(self) -> Json:
        return {"apiVersion": "fission.io/v1", "kind": "Environment", "name": self.key.name, "uid": self.uid}

    @classmethod
    def parse(cls, raw: Json) -> Self:
        if isinstance(metadata := raw.get("metadata"), dict):  # less the API server's notes on each field
            raw = raw | {"metadata": metadata | {"managedFields": None}}
        try:
            reading = Reading(bounded(raw, "the Environment"), "Environment")
        except Malformed as error:
            return cls(*identity(raw), error=str(error))
        problems = (*reading.unknown, *reading.doubts)
        try:
            environment = cls._parse(reading.value, Fields(raw).child("spec"))
        except Malformed as error:
            environment = cls(*identity(reading.value), error=str(error))
        return replace(environment, ignored=few([*problems, *environment.ignored]))

    @classmethod
    def _parse(cls, raw: Json, written: Fields) -> Self:
        """`raw` is as Kubernetes spells it, and `written` is the spec as it is stored."""
        key, uid = identity(raw)
        metadata, spec = Fields(raw).child("metadata"), Fields(raw).child("spec")
        runtime, annotations = spec.child("runtime"), metadata.child("annotations")
        version, grace = spec.get("version", 1), spec.get("terminationGracePeriod", DEFAULT_GRACE)
        if not 1 <= version <= 3:
            raise Malformed("spec.version must be 1, 2 or 3")
        functions = spec.get("allowedFunctionsPerContainer", "")
        if functions not in ("", "single", "infinite"):
            raise Malformed("spec.allowedFunctionsPerContainer must be single or infinite")
        if not (runtime.get("image", "") or runtime.child("container").get("image", "")):
            raise Malformed("spec.runtime.image is missing")
        poolsize = count(spec, "poolsize") if version == 3 else 3
        if poolsize > MAX_POOL_SIZE:
            raise Malformed(f"spec.poolsize must be at most {MAX_POOL_SIZE}")
        ours = Annotations(annotations.raw, metadata.child("labels").raw)
        low, high = ours.number(labels.MIN_SIZE, MAX_POOL_SIZE), ours.number(labels.MAX_SIZE, MAX_POOL_SIZE)
        if high is not None and (low or 0) > high:
            ours.ignore(labels.MIN_SIZE, f"it is above {labels.MAX_SIZE}")
            low = None
        multi_function = ours.read(labels.MULTI_FUNCTION, {"true": True, "false": False}.get, "true or false")
        if multi_function and functions != "infinite":
            ours.ignore(labels.MULTI_FUNCTION, "spec.allowedFunctionsPerContainer is not infinite")
        pod: Json = {
            "version": version,
            "shared": functions == "infinite" and bool(multi_function),
            "image": runtime.get("image", ""),
            "container": runtime.child("container").raw,
            "podspec": runtime.child("podspec").raw,
            "resources": spec.child("resources").raw,
            "pull_secret": spec.get("imagepullsecret", ""),
            "grace": grace if grace >= 0 else DEFAULT_GRACE,
            "external_network": spec.get("allowAccessToExternalNetwork", False),
            "keep_archive": spec.get("keeparchive", False),
        }
        hashed = pod | {
            "container": written.child("runtime").child("container").raw,
            "podspec": written.child("runtime").child("podspec").raw,
            "resources": written.child("resources").raw,
        }
        problems = list(ours.problems())
        if functions == "infinite" and multi_function is None:
            problems.append(
                "spec.allowedFunctionsPerContainer: infinite is ignored, so no pod is shared: if the"
                f' runtime can hold several functions, set the annotation {labels.MULTI_FUNCTION}: "true"'
            )
        if runtime_class := spec.get("runtimeClassName", ""):
            hashed["runtime_class"] = runtime_class
            if (in_podspec := pod["podspec"].get("runtimeClassName") or runtime_class) != runtime_class:
                problems.append(f"spec.runtimeClassName is ignored: spec.runtime.podspec sets {in_podspec}")
            pod["podspec"] = pod["podspec"] | {"runtimeClassName": in_podspec}
        podspec = runtime.child("podspec")
        containers = (*podspec.children("containers"), *podspec.children("initContainers"))
        problems += [
            f"{section.path}.{name}: {doubt}"
            for owner in (spec, runtime.child("container"), *containers)
            if "resources" in owner.raw
            for section in map(owner.child("resources").child, ("requests", "limits"))
            for name in ("cpu", "memory")
            if (doubt := quantities.doubt(name, section.raw.get(name)))
        ]
        if (asked := spec.raw.get("poolsize")) and asked != poolsize:
            problems.append(
                f"spec.poolsize is ignored: a pool of version {version} has {poolsize} pods; set version: 3"
            )
        return cls(
            key,
            uid,
            ignored=tuple(problems),
            labels=metadata.child("labels").raw,
            annotations=annotations.raw,
            poolsize=poolsize,
            min_size=low,
            max_size=high,
            runtime_hash=labels.digest([uid, hashed]),
            **pod,
        )
