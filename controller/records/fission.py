"""Fission's Environment, Function and Package, with Fission's defaults.

A stored object that makes no sense still gives a record, whose `error` says why.
"""

import re
from dataclasses import dataclass, field
from typing import Self

from controller.records.meta import Key, whole_number
from shared import labels
from shared.wire import Fields, Json, Malformed

DEFAULT_GRACE = 90
DEFAULT_FUNCTION_TIMEOUT = 60
DEFAULT_QUEUE = 1000
MAX_POOL_SIZE = 10_000

_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


def _count(fields: Fields, name: str, default: int = 0) -> int:
    value = fields.get(name, default)
    if value < 0:
        raise Malformed(f"{fields.path}.{name} must not be negative")
    return value


def reference(fields: Fields, namespace: str) -> Key:
    """A name that is safe in a path. Its namespace defaults to the referrer's."""
    key = Key(fields.get("namespace", "") or namespace, fields.get("name", ""))
    for part, text in zip(("namespace", "name"), key, strict=True):
        if not _NAME.fullmatch(text):
            problem = f"{text[:80]!r} is not a Kubernetes name" if text else "is missing"
            raise Malformed(f"{fields.path}.{part} {problem}")
    return key


def _identity(raw: Json) -> tuple[Key, str]:
    metadata = raw["metadata"]
    return Key(metadata.get("namespace") or "default", metadata["name"]), metadata.get("uid", "")


@dataclass(frozen=True, slots=True)
class Environment:
    key: Key
    uid: str
    error: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    version: int = 1
    poolsize: int = 0
    min_size: int | None = None
    max_size: int | None = None
    shared: bool = False  # `infinite`: one pod holds all of its functions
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

    @classmethod
    def parse(cls, raw: Json) -> Self:
        try:
            return cls._parse(raw)
        except Malformed as error:
            return cls(*_identity(raw), error=str(error))

    @classmethod
    def _parse(cls, raw: Json) -> Self:
        key, uid = _identity(raw)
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
        poolsize = _count(spec, "poolsize") if version == 3 else 3
        if poolsize > MAX_POOL_SIZE:
            raise Malformed(f"spec.poolsize must be at most {MAX_POOL_SIZE}")
        low, high = _size(annotations, labels.MIN_SIZE), _size(annotations, labels.MAX_SIZE)
        if high is not None and (low or 0) > high:
            raise Malformed(f"annotation {labels.MIN_SIZE} is above {labels.MAX_SIZE}")
        pod: Json = {
            "version": version,
            "shared": functions == "infinite",
            "image": runtime.get("image", ""),
            "container": runtime.child("container").raw,
            "podspec": runtime.child("podspec").raw,
            "resources": spec.child("resources").raw,
            "pull_secret": spec.get("imagepullsecret", ""),
            "grace": grace if grace >= 0 else DEFAULT_GRACE,
            "external_network": spec.get("allowAccessToExternalNetwork", False),
            "keep_archive": spec.get("keeparchive", False),
        }
        return cls(
            key,
            uid,
            labels=metadata.child("labels").raw,
            annotations=annotations.raw,
            poolsize=poolsize,
            min_size=low,
            max_size=high,
            runtime_hash=_digest([uid, pod]),
            **pod,
        )


def _size(annotations: Fields, name: str) -> int | None:
    if not (text := annotations.get(name, "")):
        return None
    size = whole_number(text)
    if size is None or size > MAX_POOL_SIZE:
        raise Malformed(f"annotation {name} must be a whole number from 0 to {MAX_POOL_SIZE}")
    return size


_NOWHERE = Key("", "")


@dataclass(frozen=True, slots=True)
class Function:
    key: Key
    uid: str
    generation: int = 0
    error: str = ""
    deleting: bool = False
    executor: str = labels.POOLMGR
    environment: Key = _NOWHERE
    package: Key = _NOWHERE
    package_version: str = ""
    entrypoint: str = ""
    secrets: tuple[Key, ...] = ()
    config_maps: tuple[Key, ...] = ()
    timeout: int = DEFAULT_FUNCTION_TIMEOUT
    specialization_timeout: int = 0
    idle_timeout: int | None = None
    concurrency: int = 500
    requests_per_pod: int = 1
    once_only: bool = False
    retain_pods: int = 0
    streaming: bool = False
    queue: int = 0  # calls that may wait at the concurrency limit
    serve: bool | None = None  # the operator's choice for this function alone
    ready_generation: int = 0  # of its Ready condition

    @classmethod
    def parse(cls, raw: Json) -> Self:
        try:
            return cls._parse(raw)
        except Malformed as error:  # which must not change whose function it is
            metadata = raw["metadata"]
            choice = metadata.get("annotations", {}).get(labels.SERVE, "").lower()
            return cls(
                *_identity(raw),
                metadata.get("generation", 0),
                error=str(error),
                deleting="deletionTimestamp" in metadata,
                serve={"true": True, "false": False}.get(choice),
            )

    @classmethod
    def _parse(cls, raw: Json) -> Self:
        key, uid = _identity(raw)
        metadata, spec = Fields(raw).child("metadata"), Fields(raw).child("spec")
        generation, annotations = metadata.get("generation", 0), metadata.child("annotations")
        strategy = spec.child("InvokeStrategy").child("ExecutionStrategy")
        if (executor := strategy.get("ExecutorType", "") or labels.POOLMGR) != labels.POOLMGR:
            return cls(key, uid, generation, executor=executor)
        package, once_only = spec.child("package"), spec.get("onceOnly", False)
        ready = [
            condition.get("observedGeneration", 0)
            for condition in Fields(raw).child("status").children("conditions")
            if (condition.get("type", ""), condition.get("status", "")) == ("Ready", "True")
        ]
        return cls(
            key,
            uid,
            generation,
            deleting=bool(metadata.get("deletionTimestamp", "")),
            environment=reference(spec.child("environment"), key.namespace),
            package=reference(package.child("packageref"), key.namespace),
            package_version=package.child("packageref").get("resourceversion", ""),
            entrypoint=package.get("functionName", ""),
            secrets=tuple(reference(item, key.namespace) for item in spec.children("secrets")),
            config_maps=tuple(reference(item, key.namespace) for item in spec.children("configmaps")),
            timeout=_count(spec, "functionTimeout") or DEFAULT_FUNCTION_TIMEOUT,
            specialization_timeout=strategy.get("SpecializationTimeout", 0),
            idle_timeout=None if spec.get("idletimeout", -1) < 0 else spec.get("idletimeout", 0),
            concurrency=_count(spec, "concurrency") or 500,
            requests_per_pod=1 if once_only else _count(spec, "requestsPerPod") or 1,
            once_only=once_only,
            retain_pods=_count(spec, "retainPods"),
            streaming=spec.raw.get("streaming") is not None,
            queue=_queue(annotations.get(labels.QUEUE, "")),
            serve=_choice(annotations.get(labels.SERVE, "")),
            ready_generation=max(ready, default=0),
        )


def _queue(text: str) -> int:
    length = {"": 0, "false": 0, "true": DEFAULT_QUEUE}.get(text.lower(), whole_number(text))
    if length is None:
        raise Malformed(f"annotation {labels.QUEUE} must be true, false or a number of calls")
    return length


def _choice(text: str) -> bool | None:
    if text.lower() not in ("", "true", "false"):
        raise Malformed(f"annotation {labels.SERVE} must be true or false")
    return text.lower() == "true" if text else None


@dataclass(frozen=True, slots=True)
class Package:
    key: Key
    error: str = ""
    version: int = 0
    archive: Json = field(default_factory=dict, repr=False)  # `spec.deployment`; empty until there is one
    digest: str = ""
    oci: bool = False
    has_source: bool = False
    build: str = ""

    @classmethod
    def parse(cls, raw: Json) -> Self:
        key, version = _identity(raw)[0], int(raw["metadata"]["resourceVersion"])
        try:
            spec = Fields(raw).child("spec")
            archive = spec.child("deployment")
            content = _content(archive)
            return cls(
                key,
                version=version,
                archive=_known(archive) if any(content) else {},
                digest=_digest([content, archive.child("checksum").get("sum", "")]),
                oci=bool(archive.child("oci").raw),
                has_source=any(_content(spec.child("source"))),
                build=Fields(raw).child("status").get("buildstatus", "").lower(),
            )
        except Malformed as error:
            return cls(key, str(error), version)


def _known(archive: Fields) -> Json:
    checksum = {name: archive.child("checksum").get(name, "") for name in ("type", "sum")}
    fields: Json = {name: archive.get(name, "") for name in ("type", "literal", "url")}
    fields |= {"checksum": checksum["sum"] and checksum, "oci": archive.child("oci").raw}
    return {name: value for name, value in fields.items() if value}


def _digest(value: object) -> str:
    try:
        return labels.digest(value)
    except TypeError:
        raise Malformed("spec is nested too deeply") from None


def _content(archive: Fields) -> tuple[str, str, Json]:
    return archive.get("literal", ""), archive.get("url", ""), archive.child("oci").raw
