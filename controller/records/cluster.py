"""The other Kubernetes objects that the controller watches."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from controller.causes import Cause
from controller.problem import Owner, Problem
from controller.records.meta import Key, unix_time
from shared import labels
from shared.wire import Json, shortened

ZONE = "topology.kubernetes.io/zone"
EXPORT_TO = "networking.istio.io/exportTo"
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
SERVICE_SUBJECT = "warmpool/for"  # annotation of a Service: namespace/name of its Function or pod

_QUOTA = re.compile(r"(exceeded|failed|insufficient|status unknown for) quota")
_VERDICT = re.compile(r"is invalid|is forbidden|denied the request|denied request|cannot be handled as")
# Forbidden for now: a full quota, or a ServiceAccount, RBAC rule or policy that is not there yet.
_PASSING = re.compile(
    r"(exceeded|insufficient|status unknown for) quota"
    r"|service account \S+-fetcher|cannot \w+ resource|not yet"
)


def refusal(message: str, current: bool = True) -> Problem:
    """From the API server's words on a Deployment or its pods, which may be of an older spec."""
    lasting = current and bool(_VERDICT.search(message)) and not _PASSING.search(message)
    return Problem(
        Cause.QUOTA if _QUOTA.search(message) else Cause.ADMISSION, shortened(message), Owner.POOL, lasting
    )


@dataclass(frozen=True, slots=True)
class Deployment:
    key: Key
    uid: str
    generation: int
    environment: Key
    replicas: int
    template_hash: str
    shape: str  # digest of all that we write except `replicas`, to notice another's edit
    trimmed: bool  # by its status, Kubernetes has seen this spec and has no more pods to remove
    problem: Problem | None
    controller: str = ""
    seen: bool = False  # Kubernetes has seen this spec
    runtime_hash: str = ""
    restarted_at: str = ""  # by `kubectl rollout restart`

    @classmethod
    def parse(cls, raw: Json) -> Self:
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
        annotations = spec["template"]["metadata"].get("annotations", {})
        owner = metadata.get("annotations", {}).get(labels.ENVIRONMENT)
        failures = [
            f"pods are refused: {condition.get('message', '')}"
            for condition in status.get("conditions", ())
            if (condition["type"], condition["status"]) == ("ReplicaFailure", "True")
        ]
        seen = status.get("observedGeneration", 0) >= metadata["generation"]
        return cls(
            key=Key(metadata["namespace"], metadata["name"]),
            uid=metadata["uid"],
            generation=metadata["generation"],
            environment=Key.parse(owner or annotations.get(labels.ENVIRONMENT, "")),
            replicas=spec["replicas"],
            template_hash=annotations.get(labels.TEMPLATE, ""),
            shape=labels.digest({**spec, "replicas": None}),
            trimmed=seen and status.get("replicas", 0) <= spec["replicas"],
            problem=refusal(failures[0], seen) if failures else None,
            controller=annotations.get(labels.CONTROLLER, ""),
            seen=seen,
            runtime_hash=annotations.get(labels.RUNTIME, ""),
            restarted_at=annotations.get(RESTARTED_AT, ""),
        )


@dataclass(frozen=True, slots=True)
class ReplicaSets:
    """All those of one Deployment."""

    replicas: int  # that they want between them
    caught_up: bool  # each has seen its spec, and has no more pods to remove

    @classmethod
    def parse(cls, items: list[Json]) -> Self:
        def caught_up(raw: Json) -> bool:
            seen = raw["status"].get("observedGeneration", 0) >= raw["metadata"]["generation"]
            return bool(seen and raw["status"]["replicas"] <= raw["spec"]["replicas"])

        return cls(sum(raw["spec"]["replicas"] for raw in items), all(map(caught_up, items)))


@dataclass(frozen=True, slots=True)
class Service:
    key: Key
    uid: str
    kind: str
    subject: Key
    selector: dict[str, str]
    export_to: str = ""
    controller: str = ""

    @classmethod
    def parse(cls, raw: Json) -> Self:
        metadata = raw["metadata"]
        annotations = metadata.get("annotations", {})
        return cls(
            Key(metadata["namespace"], metadata["name"]),
            metadata["uid"],
            metadata.get("labels", {}).get(labels.SERVICE, ""),
            Key.parse(annotations.get(SERVICE_SUBJECT, "")),
            {} if raw["spec"].get("type") == "ExternalName" else raw["spec"].get("selector", {}),
            annotations.get(EXPORT_TO, ""),
            annotations.get(labels.CONTROLLER, ""),
        )


@dataclass(frozen=True, slots=True)
class ContentDigest:
    """A Secret or ConfigMap, without its contents."""

    key: Key
    digest: str  # salted with the UID: it reaches pod annotations, where it must not help to guess a Secret

    @classmethod
    def parse(cls, raw: Json) -> Self:
        metadata = raw["metadata"]
        content = [metadata["uid"], raw.get("data") or {}, raw.get("binaryData") or {}]
        return cls(Key(metadata["namespace"], metadata["name"]), labels.digest(content))


@dataclass(frozen=True, slots=True)
class NetworkPolicy:
    key: Key
    controller: str  # the namespace of the controller that wrote it
    digest: str

    @classmethod
    def parse(cls, raw: Json) -> Self:
        metadata = raw["metadata"]
        controller = metadata.get("annotations", {}).get(labels.CONTROLLER, "")
        content = [metadata.get("labels", {}).get(labels.MANAGED_BY), raw["spec"]]
        return cls(Key(metadata["namespace"], metadata["name"]), controller, labels.digest(content))


@dataclass(frozen=True, slots=True)
class SocketEvent:
    """What a fetcher reported about its runtime's websockets."""

    pod: Key
    pod_uid: str
    reason: str
    at: int  # Unix nanoseconds

    OPENED = "WsConnectionStarted"
    CLOSED = "NoActiveConnections"

    @classmethod
    def parse(cls, raw: Json) -> Self:
        metadata, subject = raw["metadata"], raw["involvedObject"]
        second = int(unix_time(raw.get("lastTimestamp") or metadata["creationTimestamp"]))
        # Timestamps count whole seconds. Fetchers end an Event's name with the nanosecond; failing that,
        # the order of writing settles a tie.
        suffix = re.search(r"\.([0-9a-f]{16})$", metadata["name"])
        at = int(suffix[1], 16) if suffix else 0
        if abs(at // 10**9 - second) > 1:
            at = second * 10**9 + int(metadata["resourceVersion"]) % 10**9
        pod = Key(metadata["namespace"], subject.get("name", ""))
        return cls(pod, subject.get("uid", ""), raw.get("reason", ""), at)


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    zone: str = ""
    taints: frozenset[str] = frozenset()  # the keys of those that say that it is leaving

    CORDON = "node.kubernetes.io/unschedulable"
    NOT_READY = "node.kubernetes.io/not-ready"
    DELETED = "deleted"

    @property
    def ready(self) -> bool:
        return self.NOT_READY not in self.taints

    @classmethod
    def parse(cls, departure_taints: Collection[str], raw: Json) -> Self:
        """A cordon and a failed Ready condition count at once, before Kubernetes has made taints of them."""
        metadata, spec, conditions = raw["metadata"], raw["spec"], raw.get("status", {}).get("conditions", ())
        firm = (taint for taint in spec.get("taints") or () if taint["effect"] != "PreferNoSchedule")
        taints = {taint["key"] for taint in firm if taint["key"] in departure_taints}
        if spec.get("unschedulable"):
            taints.add(cls.CORDON)
        if any(item["type"] == "Ready" and item["status"] != "True" for item in conditions):
            taints.add(cls.NOT_READY)
        return cls(metadata["name"], metadata.get("labels", {}).get(ZONE, ""), frozenset(taints))


@dataclass(frozen=True, slots=True)
class LeaderLease:
    version: str
    holder: str
    address: str
    duration: float
    acquired: str
    transitions: int
    renewed: str
    pod_versions: dict[str, int]  # by namespace, the last change to a pod that its writer knew of
    calls: dict[str, int] | None = (
        None  # that a leader left running as it gave the Lease up, by the pod's UID
    )

    @classmethod
    def parse(cls, raw: Json) -> Self:
        metadata, spec = raw["metadata"], raw.get("spec", {})
        annotations = metadata.get("annotations", {})
        versions = re.findall(r"([^=,]*)=(\d{1,20})", annotations.get(labels.POD_VERSIONS, ""))
        calls = re.findall(r"(\S+)=(\d{1,10})", annotations.get(labels.CALLS, ""))
        handed_over = labels.CALLS in annotations and not spec.get("holderIdentity")
        return cls(
            metadata["resourceVersion"],
            spec.get("holderIdentity", ""),
            annotations.get(labels.ADDRESS, ""),
            spec.get("leaseDurationSeconds", 0),
            spec.get("acquireTime", ""),
            spec.get("leaseTransitions", 0),
            spec.get("renewTime", ""),
            {namespace: int(version) for namespace, version in versions},
            {uid: int(count) for uid, count in calls} if handed_over else None,
        )
