"""What the passing of time does: leases expire, pauses end, and idle and unready pods retire."""

from controller.causes import RetireReason
from controller.core import on_call, readiness
from controller.core.function_state import FunctionState
from controller.core.pod_state import PodState, Specialization, State
from controller.core.state import LeaderState
from controller.records import Function

UNREADY_GRACE = 30.0
LINGER = 30.0  # the least time that a pod loaded without a call waits for one
BLOCKED_MOVE_GRACE = 30.0  # how long a drain is held up for a function that has nowhere to go


def _idle_timeout(state: LeaderState, spec: Function) -> float:
    timeout = state.settings.idle_timeout if spec.idle_timeout is None else spec.idle_timeout
    return max(timeout, state.settings.reaper_interval)


def reap_at(state: LeaderState, function: FunctionState, item: Specialization) -> float | None:
    """When it will count as idle, or None while it is at work. `pods_to_keep` is not considered."""
    if item.leases or item.pod.websocket or item.pod.shared:
        return None
    timeout = _idle_timeout(state, function.spec)
    if item in function.outdated:
        return item.last_used + timeout
    return max(item.last_used + timeout, item.serving_since + min(timeout, LINGER))


def pods_to_keep(state: LeaderState, function: FunctionState) -> int:
    """However idle they are. The last pod that works stays while no other can be had."""
    irreplaceable = (
        not function.up_to_date
        and any(reason is not RetireReason.CORDONED for reason in function.outdated.values())
        and readiness.rollout_blocker(state, function) is not None
    )
    return max(function.spec.retain_pods, irreplaceable)


def sweep_function(state: LeaderState, function: FunctionState, now: float) -> None:
    for item in list(function.specializations):
        if item.leases and item.expire_leases(now):
            on_call.released(state, function, item, now)
    for item in list(function.specializations):
        if item.state is State.RETIRED and item.pod.shared and not item.leases:
            function.forget(item)
    while len(function.vacancies) > function.spec.retain_pods:
        if now < function.vacancies[0] + _idle_timeout(state, function.spec):
            break
        del function.vacancies[0]  # that pod would have been reaped by now
    if state.effects.may_claim():  # else no pod could take their place
        state.retire(_idle(state, function, now), RetireReason.IDLE, now)
    state.reconcile(function, now)
    state.effects.function_changed(function)


def _idle(state: LeaderState, function: FunctionState, now: float) -> list[Specialization]:
    changing = {*function.handovers, *function.handovers.values()}
    due = {item: reap_at(state, function, item) for item in function.serving if item not in changing}
    idle = [item for item, at in due.items() if at is not None and now >= at]
    idle.sort(key=lambda item: (item not in function.outdated, item.last_used))
    return idle and idle[: max(0, function.pod_count - pods_to_keep(state, function))]


def sweep_pod(state: LeaderState, pod: PodState, now: float) -> None:
    if (evictable := _evictable(state, pod, now)) != pod.evictable:
        pod.set_evictable(evictable)
    pool = state.pools.get(pod.observed.environment)
    if not pod.active or pool is None or pool.environment is None:
        return
    unready = pod.unready_since is not None and now - pod.unready_since >= UNREADY_GRACE
    if unready and (pod.term or pod.used or pod.outdated is RetireReason.CORDONED):
        state.drain(pod, RetireReason.UNREADY, now)
    emptied = pod.shared and pod.spare and all(item.state is State.RETIRED for item in pod.specializations)
    if emptied and any(other is not pod and not other.outdated for other in pool.ready):
        state.drain(pod, pod.outdated or RetireReason.SURPLUS, now)


def _evictable(state: LeaderState, pod: PodState, now: float) -> bool:
    """Whether we have given up moving a used pod's functions off its cordoned node, so a drain may go on."""
    since = state.cordoned.get(pod.observed.node)
    if since is None or not pod.used:
        return False
    if pod.evictable or not pod.movable or now - since >= state.settings.drain_timeout:
        return True
    serving = (
        state.functions[item.function.uid] for item in pod.specializations if item.state is State.SERVING
    )
    return now - since >= BLOCKED_MOVE_GRACE and any(readiness.rollout_blocker(state, f) for f in serving)
