"""What a function's status should say: of its target revision, and of its provisioned pods."""

from controller.core.errors import Blocked
from controller.core.function_state import FunctionState
from controller.core.state import LeaderState
from controller.records import Readiness
from controller.records.provisioning import ProvisionedStatus


def rollout_blocker(state: LeaderState, function: FunctionState) -> Blocked | None:
    """What keeps the function from getting the pods that a change calls for, if anything does."""
    if not (function.unreplaced or function.vacancies or function.needs_trial):
        return None
    if error := function.unresolved or function.backoff.error:
        return error
    pool = state.pools.get(function.spec.environment)
    if pool and not function.loading and (full := state.namespace_full(pool)):
        return full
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
    if (error := function.backoff.error) and function.backoff.blames_function and not function.target_serves:
        return condition("False", error.cause.camel_case, f"{revision} does not load{meanwhile}: {error}")
    if function.loaded_revision == function.revision:
        if blocker:
            stuck = f"{revision} has loaded, but outdated pods cannot be replaced: {blocker}"
            return condition("True", "ReplacementBlocked", stuck)
        return condition("True", "Available", f"{revision} has loaded")
    if error:
        return condition("False", "PodsFailed", f"{revision} met only faulty pods{meanwhile}: {error}")
    if blocker:
        return condition("False", blocker.cause.camel_case, f"{revision} has no pod{meanwhile}: {blocker}")
    return condition("Unknown", "NotLoaded", f"{revision} has not been loaded yet{meanwhile}")


def provisioned_pods(function: FunctionState) -> int:
    """Any of its pods that can take a call counts, whatever it was loaded for."""
    ready = sum(item.pod.observed.ready and not item.spent for item in list(function.serving))
    return min(ready, function.plan.target)


def provisioned(state: LeaderState, function: FunctionState) -> ProvisionedStatus:
    spec, plan = function.spec, function.plan
    if spec.provisioning is None or not plan.target:
        return ProvisionedStatus("False", "ProvisionedDisabled", spec.generation)
    ready, pool = provisioned_pods(function), state.pools.get(spec.environment)
    status, reason, message = "True", "ProvisionedSatisfied", ""
    if ready < plan.target:
        error = (
            function.unresolved
            or function.backoff.error
            or (pool and (state.namespace_full(pool) or (pool.obstacle and pool.obstacle.message)))
        )
        status, reason, message = "False", "ProvisionedWarming", str(error or "")
    if plan.capped:
        reason, message = "ProvisionedClamped", f"the target is cut to {plan.target}. {message}".strip()
    return ProvisionedStatus(
        status, reason, spec.generation, ready, plan.target, spec.provisioning.target, message
    )
