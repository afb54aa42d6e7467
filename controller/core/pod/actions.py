"""The next thing to do about a pod, from the difference between its state and what the cluster shows."""

import enum
from collections.abc import Mapping
from typing import NamedTuple

import orjson

from controller.core import migrations
from controller.core.pod import resizing
from controller.core.pod.specialization import State
from controller.core.pod.state import Phase, PodState
from controller.records import Loaded, loaded
from controller.records.pod import DELETION_COST
from controller.records.resources import Resources
from controller.settings import Settings
from shared import labels

Changes = dict[str, str | None]  # None removes a key


class Situation(NamedTuple):
    """What the rest of the leader's state says about one pod."""

    settings: Settings
    term: str
    may_hold: bool  # its pool wants it
    kept: bool  # for its log
    annotations: Mapping[str, str]  # its Environment's
    namespace_uid: str
    claim_after: float  # when to look again, if `pool.refills` holds its claim back


class Hold(NamedTuple):
    """Writes our term on the pod, only if it is exactly as last seen. No other term can Patch it after."""

    labels: Changes


class Patch(NamedTuple):
    """Records what we did, only if the pod's UID and term are as last seen."""

    labels: Changes
    annotations: Changes
    owner: str  # the UID of its Namespace, which then takes the place of its ReplicaSet


class Wait(NamedTuple):
    until: float


class Delete(NamedTuple):
    grace: int | None  # None for the pod's own


class Step(enum.Enum):
    RELEASE = "take our term off the pod, only if it is exactly as last seen"
    ADOPT = "lend the functions that an earlier leader recorded in it"
    RECALL = "take over the failure for which an earlier leader kept it"
    OFFER = "find out how to reach the held pod, and let it be loaded"
    ASK = "have its fetcher refuse earlier leaders, and say whether one of them has used it"
    DISCARD = "drain it, since nobody knows what it holds"
    RETIRE = "drain it, since its last websocket has closed"


Action = Hold | Patch | Wait | Delete | Step | Resources  # the last is for its runtime to be resized to

_LEAVE_REPLICA_SET: Changes = {labels.STATE: labels.CLAIMED}


def next_action(pod: PodState, situation: Situation, now: float) -> Action | None:
    observed = pod.observed
    match pod.phase:
        case Phase.NEW | Phase.REJOINING:
            return _hold(pod, situation, now)
        case Phase.INHERITED if observed.failure:
            return Step.RECALL
        case Phase.INHERITED if observed.loaded:
            return Step.ADOPT
        case Phase.INHERITED if _may_be_unused(pod):
            return Step.ASK
        case Phase.INHERITED:
            return Step.DISCARD if observed.term in ("", situation.term) else Hold(_LEAVE_REPLICA_SET)
        case Phase.USED if pod.work.sockets_ended and not pod.shared:
            return Step.RETIRE
        case Phase.DRAINING if now < pod.busy_until():
            return _patch(pod, situation) or Wait(pod.busy_until())
        case Phase.DRAINING:
            return _patch(pod, situation) if situation.kept else Delete(None if pod.used else 1)
        case Phase.GONE:
            return None
        case _:
            later = Wait(situation.claim_after) if situation.claim_after else None
            return _patch(pod, situation) or _resize(pod, situation.settings, now) or later


def parting_action(pod: PodState, situation: Situation, now: float) -> Action | None:
    """For a leader that stops: write what is not yet recorded, and give back what was never used."""
    if pod.phase in (Phase.GONE, Phase.INHERITED):
        return None
    if pod.used:
        action = next_action(pod, situation, now)
        return action if isinstance(action, Patch | Delete) else None
    if not pod.active:
        return Delete(1)
    return Step.RELEASE if pod.observed.term == situation.term else None


def _may_be_unused(pod: PodState) -> bool:
    """One with a low deletion cost was withdrawn, and its ReplicaSet may be deleting it."""
    observed = pod.observed
    spent = observed.function_uid or labels.PROTECTED in observed.guards or observed.low_deletion_cost
    asked = pod.holding.fence or pod.holding.failed_fences
    return observed.builtin_fetcher and observed.ready and not spent and not asked


def _resize(pod: PodState, settings: Settings, now: float) -> Resources | Wait | None:
    if (resources := resizing.wanted(settings, pod)) is None:
        return None
    refused = pod.refused_resize
    return Wait(refused.retry_at) if refused and now < refused.retry_at else resources


def _hold(pod: PodState, situation: Situation, now: float) -> Action | None:
    observed = pod.observed
    if pod.taken_by_another or (observed.claimed and not pod.spare):
        return Step.DISCARD
    if pod.spare and not observed.claimed and not pod.used:
        return _patch(pod, situation)
    if observed.term == situation.term:
        if now < pod.holding.ask_at:
            return _patch(pod, situation) or Wait(pod.holding.ask_at)
        return Step.OFFER
    if pod.used or situation.may_hold:
        return Hold({labels.POD: observed.uid} if situation.settings.enable_istio else {})
    return _patch(pod, situation)


def _patch(pod: PodState, situation: Situation) -> Patch | None:
    observed = pod.observed
    leaves = pod.must_leave_replica_set and not situation.claim_after
    needs_owner = leaves and not observed.owned_by_namespace
    patch = Patch({}, {}, situation.namespace_uid if needs_owner else "")
    if leaves and not observed.claimed:
        patch.labels.update(_LEAVE_REPLICA_SET)
    if pod.used:
        _label_function(pod, situation.settings, patch)
        _record_functions(pod, patch)
        _record_work(pod, patch)
        migrations.lift_guards(observed, situation.annotations, patch.labels, patch.annotations)
    if pod.evicted_at != observed.evicted_at:
        patch.annotations[labels.DEPARTURE] = str(pod.evicted_at)
    if situation.settings.function_resources and pod.holding.term and observed.original_resources is None:
        patch.annotations[labels.RESOURCES] = orjson.dumps(observed.resources.encode()).decode()
    if pod.phase is Phase.WITHDRAWN and not observed.low_deletion_cost:
        patch.annotations[DELETION_COST] = str(-(2**31 - 1))
    if observed.foreign_id:
        patch.annotations[labels.INSTANCE_ID] = None
    return patch if patch.labels or patch.annotations or patch.owner else None


def _label_function(pod: PodState, settings: Settings, patch: Patch) -> None:
    observed, item, served = pod.observed, pod.sole, ""
    if item:
        spec = item.function
        if observed.function_uid != spec.origin[1]:
            patch.labels[labels.FUNCTION_NAME] = labels.label_value(spec.origin[0].name)
            patch.labels[labels.FUNCTION_NAMESPACE] = spec.key.namespace
            patch.labels[labels.FUNCTION_UID] = spec.origin[1]
            if spec.version:
                patch.labels[labels.FUNCTION_VERSION] = labels.label_value(spec.version.name)
        if observed.function_generation != str(item.generation):
            patch.labels[labels.FUNCTION_GENERATION] = str(item.generation)
        hidden = spec.once_only or item.unpublished or item.reserve
        if settings.makes_services and item.state is State.SERVING and not hidden:
            served = spec.served_label
    if served != observed.served:
        patch.labels[labels.SERVED] = served or None


def _record_functions(pod: PodState, patch: Patch) -> None:
    observed, records = pod.observed, pod.occupancy.records()
    if tuple(records) == observed.loaded:
        return
    full, more = loaded.annotations(records, observed.room_for_loaded)
    if Loaded.decode(full, more) != observed.loaded:
        patch.annotations[labels.LOADED] = full or None
        if more or observed.has_more_loaded:
            patch.annotations[labels.LOADED_MORE] = more or None


def _record_work(pod: PodState, patch: Patch) -> None:
    """What a new leader must know, so as not to delete the pod too soon."""
    observed, work = pod.observed, pod.work
    opened = work.socket_opened if work.websocket else 0
    if opened != observed.websocket:
        patch.annotations[labels.WEBSOCKET] = str(opened) if opened else None
    is_obvious = any(item.function.timeout == work.longest_timeout for item in pod.specializations)
    if work.longest_timeout > observed.longest_timeout and (patch.annotations or not is_obvious):
        patch.annotations[labels.LONGEST_TIMEOUT] = str(work.longest_timeout)
    if pod.failure and pod.failure != observed.failure and not pod.shared:
        patch.annotations[labels.FAILURE] = pod.failure.encode()
