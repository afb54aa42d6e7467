"""Calls for an address, and the ends of their leases."""

from controller.causes import Cause, RetireReason
from controller.core import dispatch
from controller.core.events import health
from controller.core.function import probation, problems
from controller.core.function.state import FunctionState, Waiter
from controller.core.pod.specialization import Specialization, State
from controller.core.revision import Verdict
from controller.core.state import LeaderState
from controller.problem import Blocked, Owner, Problem
from controller.records import Function
from controller.records.function import DEFAULT_QUEUE


def lend(state: LeaderState, now: float, spec: Function, caller: str = "", fresh: bool = False) -> str | None:
    """The warm path. After an `immediate` edit it lends nothing until `events.spec` has seen the edit."""
    function = state.functions.get(spec.uid)
    if not (function and (function.spec.generation == spec.generation or state.settings.is_safe(spec))):
        return None
    item = function.lend(caller, now, fresh=fresh)
    if item and spec.headroom:
        function.touch()
    return item.address if item else None


def wait(state: LeaderState, now: float, function: FunctionState, waiter: Waiter) -> None:
    """The cold path. Either raises, or the waiter is answered in time unless it is cancelled."""
    for item in function.serving if waiter.fresh and not function.unpublished else ():
        item.last_used = now  # the router finds each one busy, and taps none until its call has ended
    if waiter.fresh or not function.can_lend:
        if not function.free and not function.room:  # a pod that cannot serve must not block one that can
            for item in [item for item in function.serving if not item.pod.observed.ready]:
                function.retire(item, RetireReason.UNREADY, now)
        dispatch.make_room(state, function, now)
        if problem := refusal(state, now, function, fresh=waiter.fresh):
            function.note_refusal(problem, now)
            raise Blocked(problem)
    function.waiters[waiter] = None
    function.touch()


def refusal(
    state: LeaderState, now: float, function: FunctionState, *, fresh: bool = False
) -> Problem | None:
    """What one more call that finds no free pod would be told at once."""
    if not function.can_lend_later and (dead_end := problems.dead_end(function, now)):
        return dead_end
    spec, pool, room, waiting = function.spec, function.pool, function.room, len(function.waiters)
    places = min(room * spec.requests_per_pod, function.leases_left)
    queue = 0 if fresh else spec.queue or (DEFAULT_QUEUE if pool.shared else 0)
    if not fresh:  # places that are only taken to be full
        queue += sum(item.leases.inherited for item in function.serving)
    if waiting >= places + queue:
        at_limit = room + function.pod_count >= function.most_pods or places == function.leases_left
        why = f"its concurrency limit of {spec.concurrency}" if at_limit else f"its limit of {room} loads"
        return Problem(Cause.CONCURRENCY, f"Function {spec.key} is at {why}")
    if waiting >= len(function.loading) * spec.requests_per_pod + queue and (full := pool.no_room()):
        return full
    if places and not state.may_claim:  # with no places, it waits for a lease to end and needs no pod
        pods = len(function.loading) + len(dispatch.loadable(state, pool))
        if waiting >= pods * spec.requests_per_pod:
            message = "this controller cannot renew its Lease just now, and has no idle pod that it may load"
            return Problem(Cause.NO_LEADER, message, Owner.PLATFORM)
    return None


def cancel(state: LeaderState, now: float, function: FunctionState, waiter: Waiter) -> None:
    function.waiters.pop(waiter, None)
    function.touch()


def timed_out(state: LeaderState, now: float, function: FunctionState, waiter: Waiter) -> Problem:
    unexplained = f"no pod of Environment {function.pool.key} became ready for it"
    problem = problems.for_callers(function, now) or Problem(Cause.EMPTY_POOL, unexplained, Owner.POOL, False)
    cancel(state, now, function, waiter)
    function.note_refusal(problem, now)
    late = f"Function {function.spec.key} got no pod within {state.settings.pod_ready_timeout:g} s"
    return problem if problem.lasting else problem.after(late)


def release(state: LeaderState, now: float, uid: str, address: str, caller: str = "") -> bool:
    """Ends a lease. False if the address is not this function's, here and in `tap`."""
    if not ((function := state.functions.get(uid)) and (item := function.by_address.get(address))):
        return False
    if lease := item.leases.end(caller):
        function.calls.leased += 1
        function.calls.leased_seconds += now - lease.began
    if lease and now < lease.timeout_at:
        _answered(item, now)
    elif lease:
        health.untapped_late(state, function, item, now)
    released(function, item, now)
    return True


def released(function: FunctionState, item: Specialization, now: float) -> None:
    item.last_used = now
    function.index(item)
    if item.state is State.RETIRED:
        item.pod.touch()
    elif item.spent:
        function.retire(item, RetireReason.ONCE_ONLY, now)
        if item.revision.verdict is Verdict.PROBATION:  # in case that call has crashed it
            item.pod.work.keep_until = now + probation.KUBELETS_LAG
    if function.waiters or item.reserve:
        function.touch()


def tap(state: LeaderState, now: float, uid: str, address: str, caller: str = "") -> bool:
    if not ((function := state.functions.get(uid)) and (item := function.by_address.get(address))):
        return False
    item.tap(caller, now, data_plane=state.settings.data_plane)
    if not item.leases:  # routers tap a pod when a call that they admitted has ended
        _answered(item, now)
    function.index(item)
    return True


def _answered(item: Specialization, now: float) -> None:
    item.first_answer = min(item.first_answer, now)
    item.revision.conduct.first_answer = min(item.revision.conduct.first_answer, now)
