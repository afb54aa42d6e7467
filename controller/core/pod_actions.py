"""The next thing to do about a pod, from the difference between its state and what the cluster shows."""

from dataclasses import dataclass, field

import orjson

from controller.core import evidence, resizing
from controller.core.pod_state import Phase, PodState, State
from controller.core.state import LeaderState
from controller.records import Loaded, loaded
from controller.records.pod import DELETION_COST, DO_NOT_DISRUPT, SAFE_TO_EVICT
from controller.records.resources import Resources
from shared import labels

Changes = dict[str, str | None]  # None removes a key


@dataclass(frozen=True)
class Hold:
    """Writes our term on the pod, only if it is exactly as last seen. No other term can Patch it after."""

    labels: Changes


@dataclass(frozen=True)
class Release:
    """Takes our term off the pod, only if it is exactly as last seen."""


@dataclass(frozen=True)
class Patch:
    """Records what we did, only if the pod's UID and term are as last seen."""

    labels: Changes = field(default_factory=dict)
    annotations: Changes = field(default_factory=dict)
    owner: str = ""  # the UID of its Namespace, which then takes the place of its ReplicaSet


@dataclass(frozen=True)
class Resize:
    resources: Resources  # of the runtime


@dataclass(frozen=True)
class Adopt:
    """Lend the functions that an earlier leader recorded in it."""


@dataclass(frozen=True)
class Recall:
    """Take over the failure for which an earlier leader kept it."""


@dataclass(frozen=True)
class Offer:
    """It is held: find out how to reach it, and let it be loaded."""


@dataclass(frozen=True)
class Ask:
    """Have its fetcher refuse earlier leaders, and say whether one of them has used it."""


@dataclass(frozen=True)
class Discard:
    """Nobody knows what it holds, so drain it."""


@dataclass(frozen=True)
class Wait:
    until: float


@dataclass(frozen=True)
class Delete:
    grace: int | None  # None for the pod's own


Action = Hold | Release | Patch | Resize | Adopt | Recall | Offer | Ask | Discard | Wait | Delete

_LEAVE_REPLICA_SET: Changes = {labels.STATE: labels.CLAIMED}


def next_action(state: LeaderState, pod: PodState, now: float) -> Action | None:
    observed = pod.observed
    match pod.phase:
        case Phase.NEW | Phase.REJOINING:
            return _hold(state, pod)
        case Phase.INHERITED if observed.failure:
            return Recall()
        case Phase.INHERITED if observed.loaded:
            return Adopt()
        case Phase.INHERITED if _may_be_unused(pod):
            return Ask()
        case Phase.INHERITED:
            return Discard() if observed.term in ("", state.term) else Hold(_LEAVE_REPLICA_SET)
        case Phase.HELD if pod.taken_by_another:
            return Discard()
        case Phase.HELD if observed.builtin_fetcher and pod.fence_reply is None:
            return Ask()
        case Phase.DRAINING if now >= pod.busy_until():
            if evidence.is_kept(state, pod, now):
                return _patch(state, pod)
            return Delete(None if pod.used else 1)
        case Phase.DRAINING:
            return _patch(state, pod) or Wait(pod.busy_until())
        case Phase.GONE:
            return None
        case _:
            return _patch(state, pod) or _resize(state, pod, now)


def parting_action(state: LeaderState, pod: PodState, now: float) -> Release | Patch | Delete | None:
    """For a leader that stops: write what is not yet recorded, and give back what was never used."""
    if pod.phase in (Phase.GONE, Phase.INHERITED, Phase.REJOINING):
        return None
    if pod.used:
        action = next_action(state, pod, now)
        return action if isinstance(action, Patch | Delete) else None
    if not pod.active:
        return Delete(1)
    return Release() if pod.observed.term == state.term else None


def _may_be_unused(pod: PodState) -> bool:
    """One with a low deletion cost was withdrawn, and its ReplicaSet may be deleting it."""
    observed = pod.observed
    spent = observed.function_uid or observed.protected or observed.low_deletion_cost
    return observed.builtin_fetcher and observed.ready and not spent and pod.fence_reply is None


def _resize(state: LeaderState, pod: PodState, now: float) -> Resize | Wait | None:
    if (resources := resizing.wanted(state.settings, pod)) is None:
        return None
    return Wait(pod.resize_retry_at) if now < pod.resize_retry_at else Resize(resources)


def _hold(state: LeaderState, pod: PodState) -> Action | None:
    observed, pool = pod.observed, state.pools.get(pod.observed.environment)
    if pod.taken_by_another or (observed.claimed and not pod.spare):
        return Discard()
    if pod.spare and not observed.claimed and not pod.used:
        return _patch(state, pod)
    if observed.term == state.term:
        return Offer()
    if pod.used or (pool and pool.may_hold(pod)):
        return Hold({labels.POD: observed.uid} if state.settings.enable_istio else {})
    return _patch(state, pod)


def _patch(state: LeaderState, pod: PodState) -> Patch | None:
    observed = pod.observed
    needs_owner = pod.must_leave_replica_set and not observed.owned_by_namespace
    patch = Patch(owner=state.namespace_uids.get(observed.key.namespace, "") if needs_owner else "")
    if pod.must_leave_replica_set and not observed.claimed:
        patch.labels.update(_LEAVE_REPLICA_SET)
    only = None if pod.shared else next(iter(pod.specializations), None)
    if only and observed.function_uid != only.record.uid:
        patch.labels[labels.FUNCTION_NAME] = labels.label_value(only.function.origin[0].name)
        patch.labels[labels.FUNCTION_NAMESPACE] = only.record.function.namespace
        patch.labels[labels.FUNCTION_UID] = only.record.uid  # a version's own, so only its Service selects it
        if version := only.function.version:
            patch.labels[labels.FUNCTION_VERSION] = labels.label_value(version.name)
    if only and observed.function_generation != str(only.record.generation):
        patch.labels[labels.FUNCTION_GENERATION] = str(only.record.generation)
    if pod.used:
        _guard_against_disruption(state, pod, patch)

    serving = [item for item in pod.specializations if item.state is State.SERVING]
    _record_functions(pod, [item.record for item in serving], patch)
    served = (
        state.settings.data_plane
        and not pod.shared
        and any(not (i.function.once_only or i.standby) for i in serving)
    )
    if served != observed.served:
        patch.labels[labels.SERVED] = "true" if served else None
    opened = pod.socket_opened if pod.websocket else 0
    if opened != observed.websocket:
        patch.annotations[labels.WEBSOCKET] = str(opened) if opened else None

    if state.settings.function_resources and pod.term and observed.original_resources is None:
        patch.annotations[labels.RESOURCES] = orjson.dumps(observed.resources.encode()).decode()
    if pod.phase is Phase.WITHDRAWN and not observed.low_deletion_cost:
        patch.annotations[DELETION_COST] = str(-(2**31 - 1))
    if pod.failure and pod.failure != observed.failure and not pod.shared:
        patch.annotations[labels.FAILURE] = pod.failure.encode()
    if observed.foreign_id:
        patch.annotations[labels.INSTANCE_ID] = None
    return patch if patch.labels or patch.annotations or patch.owner else None


def _record_functions(pod: PodState, records: list[Loaded], patch: Patch) -> None:
    observed = pod.observed
    if tuple(records) == observed.loaded:
        return
    full, more = loaded.annotations(records, observed.room_for_loaded)
    if Loaded.decode(full, more) != observed.loaded:
        patch.annotations[labels.LOADED] = full or None
        if more or observed.has_more_loaded:
            patch.annotations[labels.LOADED_MORE] = more or None


def _guard_against_disruption(state: LeaderState, pod: PodState, patch: Patch) -> None:
    """Keeps node autoscalers and drains off a used pod, unless its Environment lets them evict it."""
    observed, pool = pod.observed, state.pools.get(pod.observed.environment)
    choice = pool.environment.annotations.get(SAFE_TO_EVICT) if pool and pool.environment else None
    if pod.failure and not pod.shared:  # it is kept only for its log
        choice = "true"
        if not observed.safe_to_evict:
            patch.annotations.update({SAFE_TO_EVICT: "true", DO_NOT_DISRUPT: None})
    if choice != "true" and pod.must_leave_replica_set:
        if observed.safe_to_evict:
            patch.annotations[SAFE_TO_EVICT] = "false"
        if not observed.told_karpenter:
            patch.annotations[DO_NOT_DISRUPT] = "true"
    protected = choice != "true" and state.settings.holds_drains and not pod.evictable
    if protected != observed.protected:
        patch.labels[labels.PROTECTED] = "true" if protected else None
