"""Fission's Environment, Function and Package, with Fission's defaults.

A stored object that makes no sense still gives a record, whose `error` says why. An annotation that makes
no sense is ignored, and is named in `ignored`.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Self

import orjson

from controller.records.annotations import Annotations
from controller.records.meta import Key, unix_time, whole_number
from controller.records.provisioning import ProvisionedStatus, Provisioning
from controller.records.readiness import Readiness
from controller.records.resources import Resources
from shared import labels
from shared.podspec.spelling import Reading
from shared.wire import Fields, Json, Malformed

DEFAULT_GRACE = 90
DEFAULT_FUNCTION_TIMEOUT = 60
DEFAULT_STREAM_IDLE_TIMEOUT = 60
DEFAULT_QUEUE = 1000
MAX_POOL_SIZE = 10_000
IMMEDIATE, SAFE = ROLLOUTS = "immediate", "safe"

_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


def _count(fields: Fields, name: str, default: int = 0) -> int:
    value = fields.get(name, default)
    if value < 0:
        raise Malformed(f"{fields.path}.{name} must not be negative")
    return min(value, 2**31)  # which is as good as no limit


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
    ignored: tuple[str, ...] = ()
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
        reading = Reading(raw, "Environment")
        problems = (*reading.unknown, *reading.doubts)
        try:
            environment = cls._parse(reading.value, Fields(raw).child("spec"))
        except Malformed as error:
            environment = cls(*_identity(reading.value), error=str(error))
        return replace(environment, ignored=(*problems, *environment.ignored))

    @classmethod
    def _parse(cls, raw: Json, written: Fields) -> Self:
        """`raw` is as Kubernetes spells it, and `written` is the spec as it is stored."""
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
        ours = Annotations(annotations.raw)
        low, high = ours.number(labels.MIN_SIZE, MAX_POOL_SIZE), ours.number(labels.MAX_SIZE, MAX_POOL_SIZE)
        if high is not None and (low or 0) > high:
            ours.ignore(labels.MIN_SIZE, f"it is above {labels.MAX_SIZE}")
            low = None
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
        hashed = pod | {
            "container": written.child("runtime").child("container").raw,
            "podspec": written.child("runtime").child("podspec").raw,
            "resources": written.child("resources").raw,
        }
        problems = list(ours.problems())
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
            runtime_hash=_digest([uid, hashed]),
            **pod,
        )


_NOWHERE = Key("", "")


@dataclass(frozen=True, slots=True)
class Function:
    key: Key
    uid: str
    generation: int = 0
    created: float = 0
    error: str = ""
    ignored: tuple[str, ...] = ()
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
    stream_idle_timeout: int = DEFAULT_STREAM_IDLE_TIMEOUT  # which also bounds the wait for its headers
    queue: int = 0  # calls that may wait at the concurrency limit
    serve: bool | None = None  # the operator's choice for this function alone
    rollout: str | None = None
    provisioning: Provisioning | None = None
    headroom: int = 0  # free leases to keep loaded while it is in use
    resources: Resources = field(default_factory=Resources)
    ready: Readiness | None = None
    provisioned: ProvisionedStatus | None = None

    @property
    def has_status(self) -> bool:
        """Whether it has a condition that is ours to keep true."""
        return bool(self.ready or self.provisioned)

    @property
    def references(self) -> tuple[Key, str, list[Key], list[Key]]:
        """What its spec says about the contents of a pod, other than which Package they come from."""
        return self.environment, self.entrypoint, sorted(set(self.secrets)), sorted(set(self.config_maps))

    @classmethod
    def parse(cls, raw: Json) -> Self:
        """Its parts are read apart, so that a fault in one changes nothing of the others."""
        metadata = raw["metadata"]
        ours, problems = Annotations(metadata.get("annotations") or {}), list[str]()
        function = cls(
            *_identity(raw),
            metadata.get("generation", 0),
            created=unix_time(metadata.get("creationTimestamp")),
            deleting=bool(metadata.get("deletionTimestamp")),
            queue=ours.read(labels.QUEUE, _queue, "true, false or a number of calls") or 0,
            serve=ours.read(labels.SERVE, {"true": True, "false": False}.get, "true or false"),
            rollout=ours.read(labels.ROLLOUT, {name: name for name in ROLLOUTS}.get, " or ".join(ROLLOUTS)),
            headroom=ours.number(labels.HEADROOM, MAX_POOL_SIZE) or 0,
            provisioning=_annotated_provisioning(ours, problems),
            ignored=(*ours.problems(), *problems),
        )
        for read in (cls._with_executor, cls._with_status, cls._with_references, cls._with_limits):
            try:
                function = read(function, Fields(raw))
            except Malformed as error:
                function = replace(function, error=function.error or str(error))
            if function.executor != labels.POOLMGR:
                return replace(function, provisioning=None)
        return function

    def _with_executor(self, root: Fields) -> Self:
        strategy = root.child("spec").child("InvokeStrategy").child("ExecutionStrategy")
        executor = strategy.get("ExecutorType", "") or labels.POOLMGR
        return replace(
            self, executor=executor, specialization_timeout=strategy.get("SpecializationTimeout", 0)
        )

    def _with_status(self, root: Fields) -> Self:
        status = root.child("status")
        return replace(self, ready=Readiness.find(status), provisioned=ProvisionedStatus.find(status))

    def _with_references(self, root: Fields) -> Self:
        spec, namespace = root.child("spec"), self.key.namespace
        package = spec.child("package")
        return replace(
            self,
            environment=reference(spec.child("environment"), namespace),
            package=reference(package.child("packageref"), namespace),
            package_version=package.child("packageref").get("resourceversion", ""),
            entrypoint=package.get("functionName", ""),
            secrets=tuple(reference(item, namespace) for item in spec.children("secrets")),
            config_maps=tuple(reference(item, namespace) for item in spec.children("configmaps")),
        )

    def _with_limits(self, root: Fields) -> Self:
        spec, problems = root.child("spec"), list(self.ignored)
        once_only = spec.get("onceOnly", False)
        return replace(
            self,
            timeout=_count(spec, "functionTimeout") or DEFAULT_FUNCTION_TIMEOUT,
            idle_timeout=None if spec.get("idletimeout", -1) < 0 else _count(spec, "idletimeout"),
            concurrency=_count(spec, "concurrency") or 500,
            requests_per_pod=1 if once_only else _count(spec, "requestsPerPod") or 1,
            once_only=once_only,
            retain_pods=_count(spec, "retainPods"),
            streaming=spec.raw.get("streaming") is not None,
            stream_idle_timeout=_count(spec.child("streaming"), "idleTimeoutSeconds")
            or DEFAULT_STREAM_IDLE_TIMEOUT,
            provisioning=self._provisioning(spec, problems),
            resources=Resources.parse(spec, problems),
            ignored=tuple(problems),
        )

    def _provisioning(self, spec: Fields, problems: list[str]) -> Provisioning | None:
        try:
            if not (fields := spec.child("provisionedConcurrency")).raw:
                return self.provisioning
            provisioning = Provisioning.parse(fields, problems)
        except Malformed as error:
            problems.append(f"spec.provisionedConcurrency is ignored: {error}")
            return self.provisioning
        if self.provisioning not in (None, provisioning):
            problems.append(f"annotation {labels.PROVISIONED} is ignored: {fields.path} is set too")
        return provisioning


def _annotated_provisioning(ours: Annotations, problems: list[str]) -> Provisioning | None:
    if not (text := ours.text(labels.PROVISIONED)):
        return None
    try:
        number = whole_number(text)
        return Provisioning.parse(
            Fields(orjson.loads(text) if number is None else {"target": number}, "it"), problems
        )
    except orjson.JSONDecodeError as error:
        ours.ignore(labels.PROVISIONED, f"it is neither a number of pods nor JSON: {error}")
    except Malformed as error:
        ours.ignore(labels.PROVISIONED, str(error))
    return None


def _queue(text: str) -> int | None:
    return {"false": 0, "true": DEFAULT_QUEUE}.get(text, whole_number(text))


@dataclass(frozen=True, slots=True)
class Package:
    key: Key
    error: str = ""
    version: int = 0
    archive: Json = field(default_factory=dict, repr=False)  # `spec.deployment`; empty until there is one
    digest: str = ""
    immutable: bool = False  # it is downloaded, and the same contents come each time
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
                immutable=_immutable(archive),
                oci=bool(archive.child("oci").raw),
                has_source=any(_content(spec.child("source"))),
                build=Fields(raw).child("status").get("buildstatus", "").lower(),
            )
        except Malformed as error:
            return cls(key, str(error), version)


def _immutable(archive: Fields) -> bool:
    """By its checksum, or by its id in Fission's storage service, which never reuses one."""
    literal, url, _ = _content(archive)
    stored = re.match(r"https?://[^/]+/v1/archive\?id=", url)
    return bool(url and not literal and (archive.child("checksum").get("sum", "") or stored))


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
