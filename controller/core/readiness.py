"""What is known about a function's target revision, for its Ready condition and for the status."""

from controller.core.errors import Blocked
from controller.core.function_state import FunctionState
from controller.core.state import LeaderState
from controller.records import Readiness


def rollout_blocker(state: LeaderState, function: FunctionState) -> Blocked | None:
    """What keeps the function from getting the pods that a change calls for, if anything does."""
    if not (function.unreplaced or function.vacancies or function.needs_trial):
        return None
    if error := function.unresolved or function.backoff.error:
        return error
    pool = state.pools.get(function.spec.environment)
    if pool and pool.obstacle and not function.loading:
        return Blocked(
            503, pool.obstacle.cause, f"Environment {pool.key} gets no new pod: {pool.obstacle.message}"
        )
    return None


def of(state: LeaderState, function: FunctionState) -> Readiness:
    def condition(status: str, reason: str, message: str) -> Readiness:
        return Readiness(status, reason, function.spec.generation, function.revision, message)

    if error := function.unresolved:
        return condition("False", error.cause.camel_case, str(error))
    revision, blocker = f"Revision {function.revision}", rollout_blocker(state, function)
    meanwhile = ", and older pods serve" if function.outdated else ""
    if (error := function.backoff.error) and not function.target_serves:
        return condition("False", error.cause.camel_case, f"{revision} does not load{meanwhile}: {error}")
    if function.loaded_revision == function.revision:
        if blocker:
            stuck = f"{revision} has loaded, but outdated pods cannot be replaced: {blocker}"
            return condition("True", "ReplacementBlocked", stuck)
        return condition("True", "Available", f"{revision} has loaded")
    if blocker:
        return condition("False", blocker.cause.camel_case, f"{revision} has no pod{meanwhile}: {blocker}")
    return condition("Unknown", "NotLoaded", f"{revision} has not been loaded yet{meanwhile}")
