"""What the passing of time does: leases expire, pauses end, and idle and unready pods retire."""

import math
from itertools import islice

from controller.causes import RetireReason
from controller.core import demand, on_call, readiness
from controller.core.function_state import FunctionState
from controller.core.pod_state import FenceReply, Phase, PodState, Specialization, State
from controller.core.state import LeaderState

UNREADY_GRACE = 30.0
LINGER = 30.0  # the least time that a pod loaded without a call waits for one
BLOCKED_MOVE_GRACE = 30.0  # how long a drain is held up for a function that has nowhere to go


def reap_at(state: LeaderState, function: FunctionState, item: Specialization) -> float | None:
    """When it will count as idle, or None while it is at work. `pods_to_keep` is not considered."""
    if item.leases or item.pod.websocket or item.pod.shared:
        return None
    timeout = state.limits(function).idle_timeout
    if item in function.outdated:
        return item.last_used + timeout
    return max(item.last_used + timeout, item.serving_since + min(timeout, LINGER))


def pods_to_keep(state: LeaderState, function: FunctionState, now: float) -> int:
    """However idle they are. The last pod that works stays while no other can be had."""
    irreplaceable = (
        not function.up_to_date
        and any(reason is not RetireReason.CORDONED for reason in function.outdated.values())
        and readiness.rollout_blocker(state, function) is not None
    )
    # Where routers call pods by themselves, headroom is the standby pods, and `_idle` spares those.
    headroom = 0 if function.published else demand.headroom_pods(function, state.limits(function), now)
    return max(function.spec.retain_pods, function.plan.ahead, function.plan.timer, headroom, irreplaceable)


def sweep_function(state: LeaderState, function: FunctionState, now: float) -> None:
    for item in list(function.specializations):
        if item.leases and item.expire_leases(now):
            on_call.released(state, function, item, now)
    for item in list(function.specializations):
        if item.state is State.RETIRED and item.pod.shared and not item.leases:
            function.forget(item)
    while len(function.vacancies) > function.spec.retain_pods:
        if now < function.vacancies[0] + state.limits(function).idle_timeout:
            break
        del function.vacancies[0]  # that pod would have been reaped by now
    if state.may_claim:  # else no pod could take their place
        state.retire(_idle(state, function, now), RetireReason.IDLE, now)
    state.reconcile(function, now)
    function.forget_peak()
    state.effects.function_changed(function)


def _idle(state: LeaderState, function: FunctionState, now: float) -> list[Specialization]:
    spared = {*function.handovers, *function.handovers.values()}
    if demand.headroom_pods(function, state.limits(function), now):
        spared |= {
            *islice(function.standby, math.ceil(function.spec.headroom / function.spec.requests_per_pod))
        }
    due = {item: reap_at(state, function, item) for item in function.serving if item not in spared}
    idle = [item for item, at in due.items() if at is not None and now >= at]
    idle.sort(key=lambda item: (item not in function.outdated, item.last_used))
    return idle and idle[: max(0, function.pod_count - pods_to_keep(state, function, now))]


def sweep_pod(state: LeaderState, pod: PodState, now: float) -> None:
    if (evictable := _evictable(state, pod, now)) != pod.evictable:
        pod.set_evictable(evictable)
    if pod.phase is Phase.HELD and pod.fence_reply is FenceReply.NONE:
        pod.forget_silence()
    if pod.failure:
        state.effects.pod_changed(pod)  # it may no longer be kept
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
