"""Why a function is stuck. Refusals, timeouts, conditions, Events and `explain` all pick from one list."""

from dataclasses import replace

from controller.causes import Cause
from controller.core.function.state import FunctionState
from controller.core.pool.state import Need
from controller.core.revision import Verdict
from controller.problem import Owner, Problem


def of(function: FunctionState, now: float, need: Need = Need.CALLERS) -> list[Problem]:
    """All that stands between it and one more pod, the worst first."""
    pool, failure = function.pool, _failure(function)
    paused = function.wanted.paused(now, for_callers=True)
    found = (
        None if function.can_load else of_target(function),
        failure if paused else None,
        None if need.background else _at_limit(function),
        pool.problem and pool.problem.after(f"Environment {pool.key} gets no new pod"),
        pool.no_room(need),
        None if need.background else _starved(function),
        replace(failure, lasting=False) if failure and not paused else None,
    )
    return sorted(filter(None, found), key=lambda problem: not problem.lasting)


def of_target(function: FunctionState) -> Problem | None:
    """Why its latest inputs cannot be had, or have failed."""
    return function.unresolved or (
        function.target.problem if function.target.verdict is Verdict.FAILED else None
    )


def _failure(function: FunctionState) -> Problem | None:
    problem = function.wanted.problem
    return problem.after("its last good revision fails too") if problem and function.rolled_back else problem


def _at_limit(function: FunctionState) -> Problem | None:
    if function.leases_left and function.room:
        return None
    message = f"Function {function.spec.key} is at its concurrency limit of {function.spec.concurrency}"
    return Problem(Cause.CONCURRENCY, message, lasting=False)


def _starved(function: FunctionState) -> Problem | None:
    pool = function.pool
    if pool.ready or function.loading or not function.waiters:
        return None
    message = f"calls wait for Environment {pool.key} to get a ready pod"
    return pool.limited or Problem(Cause.EMPTY_POOL, message, Owner.POOL, lasting=False)


def dead_end(function: FunctionState, now: float) -> Problem | None:
    """Why it is pointless for a caller to wait for one more pod, if it is."""
    return next((problem for problem in of(function, now) if problem.lasting), None)


def for_callers(function: FunctionState, now: float) -> Problem | None:
    """What holds up a call, or soon will."""

    def matters(problem: Problem) -> bool:
        if problem.owner is Owner.POOL:
            return not function.pool.ready
        return not function.can_lend and (problem.lasting or problem.cause is Cause.CONCURRENCY)

    return next(filter(matters, of(function, now)), None)


def for_background(function: FunctionState, now: float, need: Need) -> Problem | None:
    """What holds up a load that nobody waits for. One that is under way has its pod already."""
    found = of(function, now, need)
    return next(
        (p for p in found if not (function.loading and p.owner in (Owner.POOL, Owner.PLATFORM))), None
    )


def for_rollout(function: FunctionState, now: float) -> Problem | None:
    """What keeps it from getting the pods that a change calls for."""
    if function.rolled_back:
        return of_target(function)
    if function.unreplaced or function.needs_trial(now):
        return for_background(function, now, Need.REPLACEMENT if function.unreplaced else Need.TRIAL)
    return None
