"""The next thing to do about a pod, from the difference between its state and what the cluster shows."""

from dataclasses import dataclass, field

from controller.core.pod_state import Phase, PodState, State
from controller.core.state import LeaderState
from controller.records import Loaded
from controller.records.pod import DELETION_COST
from shared import labels

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"

Changes = dict[str, str | None]  # None removes a key


@dataclass(frozen=True)
class Seize:
    """A write that takes the pod for our term, or gives it up. Only if the pod is exactly as last seen."""

    labels: Changes
    annotations: Changes


@dataclass(frozen=True)
class Record:
    """A write of what we did. Only if the pod's UID and term are as last seen."""

    labels: Changes = field(default_factory=dict)
    annotations: Changes = field(default_factory=dict)


@dataclass(frozen=True)
class Adopt:
    pass


@dataclass(frozen=True)
class Offer:
    pass


@dataclass(frozen=True)
class Discard:
    """Nobody knows what it holds."""


@dataclass(frozen=True)
class Wait:
    until: float


@dataclass(frozen=True)
class Delete:
    grace: int | None  # None for the pod's own


Step = Seize | Record | Adopt | Offer | Discard | Wait | Delete


def next_step(state: LeaderState, pod: PodState, now: float) -> Step | None:
    if pod.phase is Phase.GONE:
        return None
    if pod.phase is Phase.NEW:
        return _take_over(state, pod)
    if pod.phase is not Phase.DRAINING:
        return _record(state, pod)
    if now >= pod.busy_until():
        return Delete(None if pod.used else 1)
    return _record(state, pod) or Wait(pod.busy_until())


def _take_over(state: LeaderState, pod: PodState) -> Step | None:
    observed, pool = pod.observed, state.pools.get(pod.observed.environment)
    leave: Changes = {labels.STATE: labels.CLAIMED}
    if observed.loaded and not pod.used:
        return Adopt()
    if not pod.used and observed.term not in ("", state.term):
        return Seize(leave, {labels.TERM: state.term})  # the fence: its leader's records can no longer land
    if observed.claimed and not pod.spare:
        return Discard()
    if observed.term == state.term:
        return Offer()
    if pod.used or (pool and pool.may_hold(pod)):
        own: Changes = {labels.POD: observed.uid} if state.settings.enable_istio else {}
        return Seize(own | (leave if pod.spare else {}), {labels.TERM: state.term})
    return Record(leave) if pod.spare and not observed.claimed else _record(state, pod)


def _record(state: LeaderState, pod: PodState) -> Record | None:
    observed, step = pod.observed, Record()
    if pod.must_leave_replica_set and not observed.claimed:
        step.labels[labels.STATE] = labels.CLAIMED
    if pod.specializations and not pod.shared and observed.function_uid != pod.specializations[0].record.uid:
        record = pod.specializations[0].record
        step.labels[labels.FUNCTION_NAME] = labels.label_value(record.function.name)
        step.labels[labels.FUNCTION_NAMESPACE] = record.function.namespace
        step.labels[labels.FUNCTION_UID] = record.uid
        step.labels[labels.FUNCTION_GENERATION] = str(record.generation)
    if pod.used and step.labels:
        environment = (pool := state.pools.get(observed.environment)) and pool.environment
        if not (environment and SAFE_TO_EVICT in environment.annotations):
            step.annotations[SAFE_TO_EVICT] = "false"

    serving = [
        specialization for specialization in pod.specializations if specialization.state is State.SERVING
    ]
    loaded = tuple(specialization.record for specialization in serving)
    if loaded != observed.loaded:
        step.annotations[labels.LOADED] = Loaded.encode(loaded) if loaded else None
    served = state.settings.data_plane and not pod.shared and any(not i.function.once_only for i in serving)
    if served != observed.served:
        step.labels[labels.SERVED] = "true" if served else None
    opened = pod.socket_opened if pod.websocket else 0
    if opened != observed.websocket:
        step.annotations[labels.WEBSOCKET] = str(opened) if opened else None

    if pod.phase is Phase.WITHDRAWN and not observed.low_deletion_cost:
        step.annotations[DELETION_COST] = str(-(2**31 - 1))
    if observed.foreign_id:
        step.annotations[labels.INSTANCE_ID] = None
    return step if step.labels or step.annotations else None


def parting_step(state: LeaderState, pod: PodState, now: float) -> Seize | Record | Delete | None:
    """For a leader that stops: flush what is recorded behind, and give back what was never used."""
    if pod.phase is Phase.GONE:
        return None
    if pod.used:
        step = None if pod.phase is Phase.NEW else next_step(state, pod, now)
        return step if isinstance(step, Record | Delete) else None
    if pod.spare or not pod.active:
        return Delete(1)
    if pod.observed.term == state.term and not pod.observed.claimed:
        return Seize({}, {labels.TERM: None})
    return None
