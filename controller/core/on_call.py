"""Calls for an address, the ends of their leases, and the outcomes of loads."""

from controller.causes import Cause, RetireReason
from controller.core import on_spec
from controller.core.errors import Blocked
from controller.core.function_state import FunctionState, Waiter
from controller.core.pod_state import Specialization, State
from controller.core.resolve import ResolvedFunction
from controller.core.state import LeaderState
from controller.records import Function
from controller.records.fission import DEFAULT_QUEUE

MAX_TRIES = 3  # pods that may fail in a row before the function is suspected
MAX_BACKOFF = 30.0


def lend(state: LeaderState, function: Function, now: float, caller: str = "") -> str | None:
    """The warm path."""
    specialization = on_spec.function_seen(state, function, now).lend(caller, now)
    return specialization.record.address if specialization else None


def wait(state: LeaderState, resolved: ResolvedFunction, waiter: Waiter, now: float) -> None:
    """The cold path. Either raises, or the waiter is answered in time unless it is cancelled."""
    function = on_spec.function_resolved(state, resolved, now)
    if waiter.fresh or not function.free:
        if not function.free and not state.room(
            function
        ):  # a pod that cannot serve must not block one that can
            state.retire(
                [item for item in function.serving if not item.pod.observed.ready], RetireReason.UNREADY, now
            )
        if refusal := cold_refusal(state, function, now, fresh=waiter.fresh):
            raise refusal.with_traceback(None)
    function.waiters[waiter] = None
    state.reconcile(function, now)


def cold_refusal(
    state: LeaderState, function: FunctionState, now: float, *, fresh: bool = False
) -> Blocked | None:
    """What one more call that finds no free pod would be told at once."""
    spec, room = function.spec, state.room(function)
    pool = state.pool(spec.environment)
    queue = 0 if fresh else spec.queue or (DEFAULT_QUEUE if pool.shared else 0)
    if len(function.waiters) >= room * spec.requests_per_pod + queue:
        at_limit = pool.shared or room + len(function.serving) >= spec.concurrency
        why = f"its concurrency limit of {spec.concurrency}" if at_limit else f"its limit of {room} loads"
        return Blocked(429, Cause.CONCURRENCY, f"Function {spec.key} is at {why}", retry_after=1)
    if not room:
        return None  # it will wait for a lease to end, which needs no pod
    if now < function.retry_at:
        return function.refusal
    if not state.effects.may_claim():
        return Blocked(503, Cause.NO_LEADER, "this controller cannot renew its Lease just now", retry_after=1)
    return pool.refusal


def cancel(state: LeaderState, spec: Function, waiter: Waiter) -> None:
    if function := state.functions.get(spec.uid):
        function.waiters.pop(waiter, None)
        if pool := state.pools.get(function.spec.environment):
            state.effects.pool_changed(pool)


def release(state: LeaderState, uid: str, address: str, now: float, caller: str = "") -> bool:
    """Ends a lease. False if the address is not this function's."""
    function = state.functions.get(uid)
    specialization = function.specializations.get(address) if function else None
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
    elif function.waiters:
        state.reconcile(function, now)


def tap(state: LeaderState, uid: str, address: str, now: float, caller: str = "") -> bool:
    function = state.functions.get(uid)
    specialization = function.specializations.get(address) if function else None
    if specialization:
        specialization.tap(caller, now, data_plane=state.settings.data_plane)
    return specialization is not None


def loaded(state: LeaderState, specialization: Specialization, now: float) -> None:
    if specialization.state is not State.LOADING:
        return  # overtaken by a change, and on its way out
    function = state.functions[specialization.function.uid]
    function.failures, function.retry_at = 0, 0
    specialization.start_serving(now)
    while function.waiters and specialization.lendable:
        waiter, _ = function.waiters.popitem(last=False)
        specialization.grant(waiter.caller, now)
        waiter.answer(specialization.record.address)
    on_spec.check_revision(state, function, specialization)
    state.effects.pod_changed(specialization.pod)
    state.reconcile(function, now)


def load_failed(state: LeaderState, specialization: Specialization, refusal: Blocked, now: float) -> None:
    """A 4xx is the function's fault. Anything else is worth another pod or two."""
    if specialization.state is not State.LOADING:
        return
    function = state.functions[specialization.function.uid]
    if function.target and function.target.revision == specialization.record.revision:
        function.failures = max(function.failures + 1, MAX_TRIES if refusal.status < 500 else 0)
        if function.failures >= MAX_TRIES:
            function.refusal = refusal
            function.retry_at = now + min(2.0 ** min(function.failures - MAX_TRIES + 1, 8), MAX_BACKOFF)
            function.refuse_waiters(refusal)
    state.retire([specialization], RetireReason.LOAD_FAILED, now)
