"""Fission's Function, with Fission's defaults."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import orjson

from controller.records import known_fields
from controller.records.annotations import Annotations
from controller.records.check import Check
from controller.records.fission import MAX_POOL_SIZE, count, identity, reference
from controller.records.meta import Key, few, unix_time, whole_number
from controller.records.mounts import Mount
from controller.records.provisioning import ProvisionedStatus, Provisioning
from controller.records.readiness import Progress, Readiness
from controller.records.resources import Resources
from shared import labels
from shared.wire import Fields, Json, Malformed, bounded

DEFAULT_FUNCTION_TIMEOUT = 60
DEFAULT_STREAM_IDLE_TIMEOUT = 60
DEFAULT_QUEUE = 1000
MAX_MOUNTS = 256  # Secrets and ConfigMaps together. A load reads each from the API server.
IMMEDIATE, SAFE = ROLLOUTS = "immediate", "safe"

_NOWHERE = Key("", "")
# The labels and annotations that Helm, Flux and kpt put on what they deploy.
_MARKS_OF_WAITING_TOOLS = frozenset(
    ("meta.helm.sh/release-name", "kustomize.toolkit.fluxcd.io/name", "config.k8s.io/owning-inventory")
)


class Version(NamedTuple):
    """What a Function that stands for a published version is a version of."""

    name: str
    function: Key
    function_uid: str
    aliased: bool


@dataclass(frozen=True, slots=True)
class Function:
    key: Key
    uid: str
    generation: int = 0
    created: float = 0
    error: str = ""
    ignored: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()  # fields that it sets, and that we cannot serve
    deleting: bool = False
    version: Version | None = None
    executor: str = labels.POOLMGR
    environment: Key = _NOWHERE
    package: Key = _NOWHERE
    package_version: str = ""
    entrypoint: str = ""
    follows_package: bool = True  # its pods are replaced when the Package's contents change
    secrets: tuple[Mount, ...] = ()
    config_maps: tuple[Mount, ...] = ()
    keyspace: str = ""  # in Fission's state service, if it is stateful
    sticky: bool = False  # routers choose its pod by a key of the request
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
    check: Check | None = None
    awaited: bool = False  # a tool that waits for its status has deployed it
    ready: Readiness | None = None
    serving: Readiness | None = None
    progress: Progress = field(default_factory=Progress)
    provisioned: ProvisionedStatus | None = None

    @property
    def has_status(self) -> bool:
        """Whether it has a condition that is ours to keep true."""
        return bool(self.ready or self.serving or self.provisioned)

    @property
    def is_history(self) -> bool:
        """A version that no alias names, and so is seldom called."""
        return self.version is not None and not self.version.aliased

    @property
    def origin(self) -> tuple[Key, str]:
        """The key and UID of the stored Function, by which routers and runtimes know its versions too."""
        return (self.version.function, self.version.function_uid) if self.version else (self.key, self.uid)

    @property
    def served_label(self) -> str:
        """On the pods that its Service selects. A version's have the Function's other labels."""
        return self.uid if self.version else "true"

    @property
    def object_reference(self) -> Json:
        kind, name = ("FunctionVersion", self.version.name) if self.version else ("Function", self.key.name)
        return {"apiVersion": "fission.io/v1", "kind": kind, "name": name, "uid": self.uid}

    @property
    def sources(self) -> tuple[Key, ...]:
        """Every object that it refers to."""
        return self.environment, self.package, *(mount.key for mount in (*self.secrets, *self.config_maps))

    @property
    def references(self) -> tuple[object, ...]:
        """What its spec says about the contents of a pod, other than which Package they come from."""
        return self.environment, self.entrypoint, set(self.secrets), set(self.config_maps), self.keyspace

    @classmethod
    def parse(cls, raw: Json) -> Self:
        """Its parts are read apart, so that a fault in one changes nothing of the others."""
        (key, uid), root = identity(raw), Fields(raw)
        fields = _from_metadata(raw["metadata"])
        ignored, errors = fields.pop("ignored"), []
        parts: list[Callable[[Fields], Json]] = [_executor, _status]
        try:
            unsupported, unknown = known_fields.review(
                bounded(raw.get("spec"), "spec"), known_fields.FUNCTION
            )
            fields["unsupported"] = few(unsupported)
            ignored += unknown
            parts += [
                lambda root: _references(root.child("spec"), key),
                lambda root: _limits(root.child("spec"), fields["provisioning"]),
            ]
        except Malformed as error:
            errors.append(str(error))
        for read in parts:
            try:
                fields |= read(root)
                ignored += fields.pop("ignored", ())
            except Malformed as error:
                errors.append(str(error))
            if fields.get("executor", labels.POOLMGR) != labels.POOLMGR:
                fields["provisioning"] = None
                break
        return cls(key, uid, **fields, ignored=few(ignored), error=errors[0] if errors else "")


# Each of these gives some of a Function's fields.


def _from_metadata(metadata: Json) -> Json:
    annotations = metadata.get("annotations") or {}
    ours, problems = Annotations(annotations, metadata.get("labels") or ()), list[str]()
    return {
        "generation": metadata.get("generation", 0),
        "created": unix_time(metadata.get("creationTimestamp")),
        "deleting": bool(metadata.get("deletionTimestamp")),
        "queue": ours.read(labels.QUEUE, _queue, "true, false or a number of calls") or 0,
        "serve": ours.read(labels.SERVE, {"true": True, "false": False}.get, "true or false"),
        "rollout": ours.read(labels.ROLLOUT, {name: name for name in ROLLOUTS}.get, " or ".join(ROLLOUTS)),
        "headroom": ours.number(labels.HEADROOM, MAX_POOL_SIZE) or 0,
        "provisioning": _annotated_provisioning(ours, problems),
        "check": _check(ours),
        "awaited": not _MARKS_OF_WAITING_TOOLS.isdisjoint([*annotations, *(metadata.get("labels") or ())]),
        "follows_package": annotations.get(labels.NO_AUTO_FOLLOW) != "true",
        "ignored": (*ours.problems(), *problems),
    }


def _executor(root: Fields) -> Json:
    strategy = root.child("spec").child("InvokeStrategy").child("ExecutionStrategy")
    return {
        "executor": strategy.get("ExecutorType", "")[:63] or labels.POOLMGR,
        "specialization_timeout": strategy.get("SpecializationTimeout", 0),
    }


def _status(root: Fields) -> Json:
    status = Fields(bounded(root.child("status").raw, "status"), "status")
    conditions = {
        condition.get("type", ""): condition for condition in reversed(status.children("conditions"))
    }
    return {
        "ready": Readiness.parse(conditions.get("Ready")),
        "serving": Readiness.parse(conditions.get("Serving")),
        "progress": Progress.parse(status, conditions),
        "provisioned": ProvisionedStatus.parse(status, conditions.get("Provisioned")),
    }


def _references(spec: Fields, key: Key) -> Json:
    namespace, package, state = key.namespace, spec.child("package"), spec.child("state")
    package_reference = package.child("packageref")
    keyspace = state.get("keyspace", "") or key.name.partition(":")[0]
    secrets, config_maps = spec.children("secrets"), spec.children("configmaps")
    if len(secrets) + len(config_maps) > MAX_MOUNTS:
        raise Malformed(f"spec.secrets and spec.configmaps have more than {MAX_MOUNTS} entries together")
    return {
        "environment": reference(spec.child("environment"), namespace),
        "package": reference(package_reference, namespace),
        "package_version": package_reference.get("resourceversion", ""),
        "keyspace": "" if spec.raw.get("state") is None else keyspace,
        "sticky": bool(state.child("sticky").raw),
        "entrypoint": package.get("functionName", ""),
        "secrets": tuple(Mount.parse(item, namespace) for item in secrets),
        "config_maps": tuple(Mount.parse(item, namespace) for item in config_maps),
    }


def _limits(spec: Fields, annotated: Provisioning | None) -> Json:
    once_only, problems = spec.get("onceOnly", False), list[str]()
    return {
        "timeout": count(spec, "functionTimeout") or DEFAULT_FUNCTION_TIMEOUT,
        "idle_timeout": None if spec.get("idletimeout", -1) < 0 else count(spec, "idletimeout"),
        "concurrency": count(spec, "concurrency") or 500,
        "requests_per_pod": 1 if once_only else count(spec, "requestsPerPod") or 1,
        "once_only": once_only,
        "retain_pods": count(spec, "retainPods"),
        "streaming": spec.raw.get("streaming") is not None,
        "stream_idle_timeout": count(spec.child("streaming"), "idleTimeoutSeconds")
        or DEFAULT_STREAM_IDLE_TIMEOUT,
        "provisioning": _provisioning(spec, annotated, problems),
        "resources": Resources.parse(spec, problems),
        "ignored": tuple(problems),
    }


def _provisioning(spec: Fields, annotated: Provisioning | None, problems: list[str]) -> Provisioning | None:
    try:
        if not (fields := spec.child("provisionedConcurrency")).raw:
            return annotated
        provisioning = Provisioning.parse(fields, problems)
    except Malformed as error:
        problems.append(f"spec.provisionedConcurrency is ignored: {error}")
        return annotated
    if annotated not in (None, provisioning):
        problems.append(f"annotation {labels.PROVISIONED} is ignored: {fields.path} is set too")
    return provisioning


def _annotated_provisioning(ours: Annotations, problems: list[str]) -> Provisioning | None:
    if not (text := ours.text(labels.PROVISIONED)):
        return None
    try:
        number = whole_number(text)
        written = bounded(orjson.loads(text), "it") if number is None else {"target": number}
        return Provisioning.parse(Fields(written, "it"), problems)
    except orjson.JSONDecodeError as error:
        ours.ignore(labels.PROVISIONED, f"it is neither a number of pods nor JSON: {error}")
    except Malformed as error:
        ours.ignore(labels.PROVISIONED, str(error))
    return None


def _check(ours: Annotations) -> Check | None:
    try:
        return Check.parse(text) if (text := ours.text(labels.CHECK)) else None
    except Malformed as error:
        ours.ignore(labels.CHECK, str(error))
        return None


def _queue(text: str) -> int | None:
    return {"false": 0, "true": DEFAULT_QUEUE}.get(text, whole_number(text))
