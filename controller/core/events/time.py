"""What the passing of time does: leases expire, pauses end, and idle and unready pods retire."""

from controller.causes import RetireReason
from controller.core import dispatch
from controller.core.events import call, health
from controller.core.function import evidence, keep, keep_warm, placement, replacement
from controller.core.function.state import FunctionState
from controller.core.pod.holding import FAILURES_TO_GIVE_UP
from controller.core.pod.specialization import State
from controller.core.pod.state import PodState
from controller.core.pool import surplus
from controller.core.state import LeaderState

UNREADY_GRACE = 30.0


def background_turn(state: LeaderState, now: float) -> None:
    dispatch.background_load(state, now)


def sweep_function(state: LeaderState, now: float, function: FunctionState) -> None:
    for item in list(function.specializations):
        if item.leases and item.leases.expire(now):
            health.lease_overran(state, function, item, now)  # or its router has died, so nobody is blamed
            call.released(function, item, now)
        if item.leases.inherited and now >= item.leases.inherited_until:
            item.leases.inherited = 0
            function.index(item)
        if item.state is State.RETIRED and item.pod.shared and not item.leases.any:
            function.forget(item)
    placement.spread(function)
    evidence.end_loops(function, now)
    if not function.at_rest:
        function.touch()
        replacement.drop_idle(function, now)
    keep_warm.appraise(function, now)
    if function.rhythm.chosen or not function.rhythm.worth:  # else it may be chosen in a moment
        _reap(state, function, now)
    function.peak_leases = function.leases


def functions_swept(state: LeaderState, now: float) -> None:
    for function in keep_warm.choose(state.functions.values(), state.settings):
        _reap(state, function, now)
        function.touch()


def _reap(state: LeaderState, function: FunctionState, now: float) -> None:
    for item in keep.idle(function, now) if state.may_claim else ():  # else no pod could take their place
        function.retire(item, RetireReason.IDLE, now)


def sweep_pod(state: LeaderState, now: float, pod: PodState) -> None:
    if pod.holding.missing:
        pod.holding.missing = False
        pod.touch(functions_too=True)
    if pod.failure:
        pod.touch()  # it may no longer be kept
    pool = state.pools.get(pod.observed.environment)
    if not pod.active or pool is None or pool.environment is None:
        return
    unready = pod.unready_since is not None and now - pod.unready_since >= UNREADY_GRACE
    deaf = pod.holding.failed_fences >= FAILURES_TO_GIVE_UP
    unusable = not pod.observed.ready or pod.outdated is RetireReason.SILENT
    node = state.node(pod.observed.node)
    doomed = pod.idle and ((unusable and node.sends_away(pod)) or (pod.holding.silent and not node.silent))
    if (unready and (pod.holding.term or pod.used)) or (deaf and pod.idle) or doomed:
        pod.drain(RetireReason.UNREADY, state.settings, now)
    elif deaf and pod.shared and not pod.spare:
        pod.spare = True  # it serves on, and its ReplicaSet makes one that takes loads
        pod.touch()
    surplus.replace_if_stuck(pool, pod, now)
    emptied = pod.shared and pod.spare and all(item.state is State.RETIRED for item in pod.specializations)
    if emptied and any(other is not pod and not other.outdated for other in pool.ready):
        pod.drain(pod.outdated or RetireReason.SURPLUS, state.settings, now)
