"""Why a function is stuck. Refusals, timeouts, conditions, Events and `explain` all pick from one list."""

from dataclasses import replace

from controller.causes import Cause
from controller.core.function.state import FunctionState
from controller.problem import Owner, Problem


def of(function: FunctionState, now: float) -> list[Problem]:
    """All that stands between it and one more pod, the worst first."""
    pool, target = function.pool, function.target
    paused = target.paused(now, for_callers=True)
    found = (
        function.unresolved,
        target.problem if paused else None,
        _at_limit(function),
        pool.problem and pool.problem.after(f"Environment {pool.key} gets no new pod"),
        pool.namespace_full,
        _starved(function),
        replace(target.problem, lasting=False) if target.problem and not paused else None,
    )
    return sorted(filter(None, found), key=lambda problem: not problem.lasting)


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


def for_background(function: FunctionState, now: float) -> Problem | None:
    """What holds up a load that nobody waits for."""

    def matters(problem: Problem) -> bool:
        if problem.cause in (Cause.CONCURRENCY, Cause.EMPTY_POOL) or problem is function.pool.limited:
            return False
        return not (function.loading and problem.owner in (Owner.POOL, Owner.PLATFORM))

    return next(filter(matters, of(function, now)), None)


def for_rollout(function: FunctionState, now: float) -> Problem | None:
    """What keeps it from getting the pods that a change calls for."""
    return for_background(function, now) if function.unreplaced or function.needs_trial else None
