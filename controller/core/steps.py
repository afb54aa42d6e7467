"""The next thing to do about a pod, from the difference between its slot and what the cluster shows."""

from dataclasses import dataclass, field

from controller.core.fleet import Fleet
from controller.core.slot import Phase, Slot, State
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


def next_step(fleet: Fleet, slot: Slot, now: float) -> Step | None:
    if slot.phase is Phase.GONE:
        return None
    if slot.phase is Phase.NEW:
        return _take_over(fleet, slot)
    if slot.phase is not Phase.DRAINING:
        return _record(fleet, slot)
    if now >= slot.busy_until():
        return Delete(None if slot.used else 1)
    return _record(fleet, slot) or Wait(slot.busy_until())


def _take_over(fleet: Fleet, slot: Slot) -> Step | None:
    pod, pool = slot.pod, fleet.pools.get(slot.pod.environment)
    leave: Changes = {labels.STATE: labels.CLAIMED}
    if pod.loaded and not slot.used:
        return Adopt()
    if not slot.used and pod.term not in ("", fleet.term):
        return Seize(leave, {labels.TERM: fleet.term})  # the fence: its leader's records can no longer land
    if pod.claimed and not slot.spare:
        return Discard()
    if pod.term == fleet.term:
        return Offer()
    if slot.used or (pool and pool.may_hold(slot)):
        own: Changes = {labels.POD: pod.uid} if fleet.settings.enable_istio else {}
        return Seize(own | (leave if slot.spare else {}), {labels.TERM: fleet.term})
    return Record(leave) if slot.spare and not pod.claimed else _record(fleet, slot)


def _record(fleet: Fleet, slot: Slot) -> Record | None:
    pod, step = slot.pod, Record()
    if slot.must_leave_replica_set and not pod.claimed:
        step.labels[labels.STATE] = labels.CLAIMED
    if slot.instances and not slot.shared and pod.function_uid != slot.instances[0].record.uid:
        record = slot.instances[0].record
        step.labels[labels.FUNCTION_NAME] = labels.label_value(record.function.name)
        step.labels[labels.FUNCTION_NAMESPACE] = record.function.namespace
        step.labels[labels.FUNCTION_UID] = record.uid
        step.labels[labels.FUNCTION_GENERATION] = str(record.generation)
    if slot.used and step.labels:
        environment = (pool := fleet.pools.get(pod.environment)) and pool.environment
        if not (environment and SAFE_TO_EVICT in environment.annotations):
            step.annotations[SAFE_TO_EVICT] = "false"

    serving = [instance for instance in slot.instances if instance.state is State.SERVING]
    loaded = tuple(instance.record for instance in serving)
    if loaded != pod.loaded:
        step.annotations[labels.LOADED] = Loaded.encode(loaded) if loaded else None
    served = fleet.settings.data_plane and not slot.shared and any(not i.function.once_only for i in serving)
    if served != pod.served:
        step.labels[labels.SERVED] = "true" if served else None
    opened = slot.socket_opened if slot.websocket else 0
    if opened != pod.websocket:
        step.annotations[labels.WEBSOCKET] = str(opened) if opened else None

    if slot.phase is Phase.WITHDRAWN and not pod.cheap:
        step.annotations[DELETION_COST] = str(-(2**31 - 1))
    if pod.foreign_id:
        step.annotations[labels.INSTANCE_ID] = None
    return step if step.labels or step.annotations else None


def parting_step(fleet: Fleet, slot: Slot, now: float) -> Seize | Record | Delete | None:
    """For a leader that stops: flush what is recorded behind, and give back what was never used."""
    if slot.phase is Phase.GONE:
        return None
    if slot.used:
        step = None if slot.phase is Phase.NEW else next_step(fleet, slot, now)
        return step if isinstance(step, Record | Delete) else None
    if slot.spare or not slot.active:
        return Delete(1)
    if slot.pod.term == fleet.term and not slot.pod.claimed:
        return Seize({}, {labels.TERM: None})
    return None
