"""Calls for an address, and the ends of their leases."""

from controller.causes import Cause, RetireReason
from controller.core import demand
from controller.core.errors import Blocked
from controller.core.function_state import FunctionState, Waiter
from controller.core.pod_state import Specialization, State
from controller.core.state import LeaderState
from controller.records import Function
from controller.records.function import DEFAULT_QUEUE


def lend(
    state: LeaderState, spec: Function, now: float, caller: str = "", *, fresh: bool = False
) -> str | None:
    """The warm path. After an `immediate` edit it lends nothing until `on_spec` has seen the edit."""
    function = state.functions.get(spec.uid)
    if function and (function.spec.generation == spec.generation or state.settings.is_safe(spec)):
        specialization = function.lend(caller, now, fresh=fresh)
        if specialization and spec.headroom:
            state.reconcile(function, now)
        return specialization.record.address if specialization else None
    return None


def wait(state: LeaderState, function: FunctionState, waiter: Waiter, now: float) -> None:
    """The cold path. Either raises, or the waiter is answered in time unless it is cancelled."""
    if waiter.fresh or not function.can_lend:
        if not function.free and not demand.room(function, state.limits(function)):
            # A pod that cannot serve must not block one that can.
            unready = [item for item in function.serving if not item.pod.observed.ready]
            state.retire(unready, RetireReason.UNREADY, now)
        if refusal := cold_refusal(state, function, now, fresh=waiter.fresh):
            raise refusal.with_traceback(None)
    function.waiters[waiter] = None
    state.reconcile(function, now)


def cold_refusal(
    state: LeaderState, function: FunctionState, now: float, *, fresh: bool = False
) -> Blocked | None:
    """What one more call that finds no free pod would be told at once."""
    if not function.can_lend_later and (dead_end := state.dead_end(function, now)):
        return dead_end
    spec, limits = function.spec, state.limits(function)
    pool, room = state.pools.get(spec.environment), demand.room(function, limits)
    places = min(room * spec.requests_per_pod, function.leases_left)
    queue = 0 if fresh else spec.queue or (DEFAULT_QUEUE if pool and pool.shared else 0)
    if len(function.waiters) >= places + queue:
        at_limit = room + function.pod_count >= limits.pods or places == function.leases_left
        why = f"its concurrency limit of {spec.concurrency}" if at_limit else f"its limit of {room} loads"
        return Blocked(429, Cause.CONCURRENCY, f"Function {spec.key} is at {why}", retry_after=1)
    awaited = len(function.loading) * spec.requests_per_pod
    if pool and len(function.waiters) >= awaited + queue and (full := state.namespace_full(pool)):
        return full
    if places and not state.may_claim:  # with no places, it waits for a lease to end and needs no pod
        pods = len(function.loading) + (len(state.loadable(pool)) if pool else 0)
        if len(function.waiters) >= pods * spec.requests_per_pod:
            message = "this controller cannot renew its Lease just now, and has no idle pod that it may load"
            return Blocked(503, Cause.NO_LEADER, message, retry_after=1)
    return None


def cancel(state: LeaderState, function: FunctionState, waiter: Waiter, now: float) -> None:
    function.waiters.pop(waiter, None)
    state.reconcile(function, now)


def release(state: LeaderState, uid: str, address: str, now: float, caller: str = "") -> bool:
    """Ends a lease. False if the address is not this function's."""
    function = state.functions.get(uid)
    specialization = function.by_address.get(address) if function else None
    if not (function and specialization):
        return False
    specialization.release(caller, now)
    released(state, function, specialization, now)
    return True


def released(state: LeaderState, function: FunctionState, specialization: Specialization, now: float) -> None:
    if specialization.state is State.RETIRED:
        state.effects.pod_changed(specialization.pod)
    elif specialization.spent:
        state.retire([specialization], RetireReason.ONCE_ONLY, now)
    if function.waiters:
        state.reconcile(function, now)


def tap(state: LeaderState, uid: str, address: str, now: float, caller: str = "") -> bool:
    function = state.functions.get(uid)
    specialization = function.by_address.get(address) if function else None
    if specialization:
        specialization.tap(caller, now, data_plane=state.settings.data_plane)
    return specialization is not None
