"""What a Function's status should say: of its target revision, and of its provisioned pods."""

from controller.causes import Cause
from controller.core import migrations
from controller.core.function import problems
from controller.core.function.state import FunctionState
from controller.core.revision import Verdict
from controller.problem import Problem
from controller.records import Readiness
from controller.records.provisioning import ProvisionedStatus

_LOAD_FAILURES = {cause.camel_case: cause for cause in (Cause.LOAD_FAILED, Cause.LOAD_TIMEOUT)}


def ready(function: FunctionState, now: float) -> Readiness:
    target, generation = function.target, function.spec.generation
    if problem := function.unresolved:
        return Readiness("False", problem.cause.camel_case, generation, "", problem.message)

    def condition(status: str, reason: str, text: str) -> Readiness:
        return Readiness(status, reason, generation, target.digest, f"Revision {target.digest} {text}")

    blocker = problems.for_rollout(function, now)
    meanwhile = ", and older pods serve" if function.outdated else ""
    serves = any(item.revision is target for item in function.serving)
    if target.verdict is Verdict.FAILED and target.problem and not serves:
        return condition(
            "False", target.problem.cause.camel_case, f"does not load{meanwhile}: {target.problem}"
        )
    if serves or target.verdict is Verdict.LOADS:
        if blocker:
            stuck = f"has loaded, but outdated pods cannot be replaced: {blocker}"
            return condition("True", "ReplacementBlocked", stuck)
        return condition("True", "Available", "has loaded")
    if target.problem:
        return condition("False", "PodsFailed", f"met only faulty pods{meanwhile}: {target.problem}")
    if blocker:
        return condition("False", blocker.cause.camel_case, f"has no pod{meanwhile}: {blocker}")
    return condition("Unknown", "NotLoaded", f"has not been loaded yet{meanwhile}")


def recall_verdict(function: FunctionState) -> None:
    """For its first target in this term, of which an earlier leader may have written."""
    spec, target = function.spec, function.target
    stored = migrations.condition(spec.ready, spec.generation, target.digest)
    if stored and stored.revision == target.digest:
        if stored.status == "True":
            target.verdict = Verdict.LOADS
        elif cause := _LOAD_FAILURES.get(stored.reason):
            target.verdict, target.problem = Verdict.FAILED, Problem(cause, stored.message.partition(": ")[2])


def provisioned_pods(function: FunctionState) -> int:
    """Any of its pods that can take a call counts, whatever it was loaded for."""
    count = sum(item.pod.observed.ready and not item.spent for item in list(function.serving))
    return min(count, function.plan.target)


def provisioned(function: FunctionState, now: float) -> ProvisionedStatus:
    spec, plan = function.spec, function.plan
    if spec.provisioning is None or not plan.target:
        return ProvisionedStatus("False", "ProvisionedDisabled", spec.generation)
    pods, status, reason, message = provisioned_pods(function), "True", "ProvisionedSatisfied", ""
    if pods < plan.target:
        status, reason, message = (
            "False",
            "ProvisionedWarming",
            str(problems.for_background(function, now) or ""),
        )
    if plan.capped:
        reason, message = "ProvisionedClamped", f"the target is cut to {plan.target}. {message}".strip()
    return ProvisionedStatus(
        status, reason, spec.generation, pods, plan.target, spec.provisioning.target, message
    )
