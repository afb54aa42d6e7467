"""A pool pod, as the API server last showed it."""

import contextlib
from dataclasses import dataclass, field
from sys import intern
from typing import Self

import orjson

from controller.causes import Cause
from controller.problem import Owner, Problem
from controller.records.failure import Exit, PodFailure
from controller.records.loaded import Loaded
from controller.records.meta import Key, amount, unix_time, whole_number
from controller.records.resources import Resources, total_requests
from shared import labels, overlay
from shared.podspec.safety import STATE_VOLUME
from shared.wire import Json

STATE_URL = "FISSION_STATE_URL"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

_NO_TAINTS: frozenset[str] = frozenset()  # one for all pods, since each empty set takes 216 bytes
_RESERVED_BYTES = 2048  # for annotations that are written later
_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_START_FAILURES = {
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
}


@dataclass(frozen=True, slots=True)
class Pod:
    key: Key
    uid: str
    environment: Key
    environment_uid: str = ""
    version: str = ""
    created: float = 0
    owned: bool = False  # its ReplicaSet has not let go of it yet
    owned_by_namespace: bool = False

    # From its template, and from admission
    template_hash: str = ""
    runtime_hash: str = ""
    container: str = ""
    key_id: str = ""
    controller: str = ""
    builtin_fetcher: bool = True
    can_stage: bool = False  # its fetcher has room for code that the runtime cannot see
    state_url: str = ""  # that its runtime is told
    stamp: str = ""
    resources: Resources = field(default_factory=Resources)  # of the runtime, as asked of its node
    requests: Resources = field(default_factory=Resources)  # what the whole pod reserves there
    disk_limit: float = 0  # bytes of ephemeral storage
    tolerated: frozenset[str] = frozenset()  # the keys of taints that it can be scheduled past; "" for all

    # From its node
    node: str = ""
    ips: tuple[str, ...] = ()  # IPv4 first, since most runtimes listen on no other
    ready: bool = False
    stranded: bool = False  # Kubernetes has made it unready, because its node no longer reports
    restarts: int = 0  # of the runtime
    last_exit: Exit | None = None
    memory_limit: int = 0  # that the runtime really has
    resize_problem: str = ""
    finished: bool = False  # its node has ended it, since a pool pod never ends by itself
    disrupted: bool = False  # its node is about to
    terminating: bool = False
    problem: Problem | None = None

    # From leaders
    term: str = ""
    claimed: bool = False
    function_uid: str = ""
    function_generation: str = ""
    guards: tuple[str, ...] = ()  # the label and annotations that keep drains and autoscalers off it
    loaded: tuple[Loaded, ...] = ()
    longest_timeout: int = 0
    evicted_at: int = 0
    failure: PodFailure | None = None
    original_resources: Resources | None = None
    has_more_loaded: bool = False
    room_for_loaded: int = 0  # bytes that Kubernetes' limit on annotations leaves for that list
    served: str = ""  # which Service it is in, if any
    websocket: int = 0
    low_deletion_cost: bool = False  # its ReplicaSet will delete it first
    foreign_id: bool = False  # Fission's executor has marked it as its own

    @property
    def ip(self) -> str:
        return self.ips[0] if self.ips else ""

    @property
    def service(self) -> Key:
        """Its own, in a mesh."""
        return Key(self.key.namespace, f"warmpool-{self.uid}")

    @classmethod
    def parse(cls, raw: Json) -> Self:
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
        pod_labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
        container = annotations.get(labels.CONTAINER, "")
        runtime: Json = next((c for c in spec["containers"] if c["name"] == container), {})
        owners = {owner["kind"] for owner in metadata.get("ownerReferences", ())}
        statuses = status.get("containerStatuses", ())
        running: Json = next((item for item in statuses if item["name"] == container), {})
        conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
        ips = [item["ip"] for item in status.get("podIPs", ())] or list(filter(None, [status.get("podIP")]))
        started = bool(ips) and len(statuses) >= len(spec["containers"])
        started = started and all(item["ready"] for item in statuses)
        ready = started and conditions.get("Ready", {}).get("status") == "True"
        return cls(
            key=Key(intern(metadata["namespace"]), metadata["name"]),
            uid=metadata["uid"],
            environment=Key.parse(annotations.get(labels.ENVIRONMENT, "")),
            environment_uid=intern(pod_labels.get(labels.ENVIRONMENT_UID, "")),
            version=metadata["resourceVersion"],
            created=unix_time(metadata["creationTimestamp"]),
            owned="ReplicaSet" in owners,
            owned_by_namespace="Namespace" in owners,
            template_hash=intern(annotations.get(labels.TEMPLATE, "")),
            runtime_hash=intern(annotations.get(labels.RUNTIME, "")),
            container=intern(container),
            controller=intern(annotations.get(labels.CONTROLLER, "")),
            key_id=intern(annotations.get(labels.KEY_ID, "")),
            builtin_fetcher=annotations.get(labels.FETCHER) != "fission",
            can_stage=any(
                item["name"] == STATE_VOLUME and item.get("subPath")
                for item in runtime.get("volumeMounts", ())
            ),
            state_url=intern(_variable(runtime, STATE_URL)),
            stamp=intern(annotations.get(labels.STAMP, "")),
            resources=Resources.of(runtime.get("resources", {})),
            requests=_requests(spec),
            disk_limit=sum(_limit(item, "ephemeral-storage") for item in spec["containers"]),
            tolerated=_tolerated(spec),
            node=intern(spec.get("nodeName", "")),
            ips=tuple(sorted(ips, key=lambda ip: ":" in ip)),
            ready=ready,
            stranded=started and not ready,
            restarts=running.get("restartCount", 0),
            last_exit=Exit.find(running),
            memory_limit=Resources.of(running.get("resources", {})).memory_limit,
            resize_problem=_resize_problem(conditions),
            finished=status.get("phase") in ("Failed", "Succeeded"),
            disrupted=conditions.get("DisruptionTarget", {}).get("status") == "True",
            terminating="deletionTimestamp" in metadata,
            problem=None if ready else _problem(status, conditions.get("PodScheduled", {})),
            term=intern(annotations.get(labels.TERM, "")),
            claimed=pod_labels.get(labels.STATE) != labels.IDLE,
            function_uid=pod_labels.get(labels.FUNCTION_UID, ""),
            function_generation=pod_labels.get(labels.FUNCTION_GENERATION, ""),
            guards=_guards(pod_labels, annotations),
            loaded=Loaded.decode(annotations.get(labels.LOADED, ""), annotations.get(labels.LOADED_MORE, "")),
            longest_timeout=min(whole_number(annotations.get(labels.LONGEST_TIMEOUT, "")) or 0, 2**31),
            evicted_at=min(whole_number(annotations.get(labels.DEPARTURE, "")) or 0, 2**40),
            failure=PodFailure.decode(annotations.get(labels.FAILURE, "")),
            original_resources=_original_resources(annotations.get(labels.RESOURCES, "")),
            has_more_loaded=labels.LOADED_MORE in annotations,
            room_for_loaded=_room_for_loaded(annotations),
            served=pod_labels.get(labels.SERVED, ""),
            websocket=whole_number(annotations.get(labels.WEBSOCKET, "")) or 0,
            low_deletion_cost=annotations.get(DELETION_COST, "").startswith("-"),
            foreign_id=labels.INSTANCE_ID in annotations,
        )


def _variable(container: Json, name: str) -> str:
    return next((item.get("value", "") for item in container.get("env", ()) if item["name"] == name), "")


def _limit(container: Json, resource: str) -> float:
    quantity = container.get("resources", {}).get("limits", {}).get(resource)
    return amount(quantity) if quantity else 0


def _requests(spec: Json) -> Resources:
    sidecars = (item for item in spec.get("initContainers", ()) if item.get("restartPolicy") == "Always")
    parts = [item.get("resources", {}) for item in (*spec["containers"], *sidecars)]
    if overhead := spec.get("overhead"):
        parts.append({"requests": overhead})
    return total_requests(*map(Resources.of, parts))


def _original_resources(text: str) -> Resources | None:
    with contextlib.suppress(ValueError, TypeError, AttributeError, OverflowError):
        return Resources.of(orjson.loads(text)) if text else None
    return None


def _resize_problem(conditions: Json) -> str:
    """A resize in progress has a reason only if it has failed."""
    for kind in ("PodResizePending", "PodResizeInProgress"):
        if reason := conditions.get(kind, {}).get("reason"):
            return f"{reason}: {conditions[kind].get('message', '')}"
    return ""


def _room_for_loaded(annotations: dict[str, str]) -> int:
    others = (name + value for name, value in annotations.items() if not name.startswith(labels.LOADED))
    return overlay.MAX_BYTES - _RESERVED_BYTES - len("".join(others).encode())


def _tolerated(spec: Json) -> frozenset[str]:
    tolerations = (
        item for item in spec.get("tolerations", ()) if item.get("effect", "") in ("", "NoSchedule")
    )
    return frozenset(item.get("key", "") for item in tolerations) or _NO_TAINTS


def _guards(pod_labels: Json, annotations: Json) -> tuple[str, ...]:
    found = {
        labels.PROTECTED: labels.PROTECTED in pod_labels,
        SAFE_TO_EVICT: annotations.get(SAFE_TO_EVICT) == "false",
        DO_NOT_DISRUPT: DO_NOT_DISRUPT in annotations,
    }
    return tuple(name for name, present in found.items() if present)


def _problem(status: Json, scheduled: Json) -> Problem | None:
    def problem(cause: Cause, message: str) -> Problem:
        return Problem(cause, message, Owner.POOL, lasting=False)

    if scheduled.get("status") == "False":
        return problem(Cause.SCHEDULING, f"a pod cannot be scheduled: {scheduled.get('message', '')}")
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = container.get("state", {}).get("waiting", {})
        detail = f"{waiting.get('reason')}: {waiting.get('message', '')}"
        if waiting.get("reason") in _PULL_FAILURES:
            return problem(Cause.IMAGE_PULL, f"image {container['image']} cannot be pulled: {detail}")
        if waiting.get("reason") in _START_FAILURES:
            return problem(Cause.CONTAINER, f"container {container['name']} does not start: {detail}")
    return None
