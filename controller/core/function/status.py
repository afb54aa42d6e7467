"""What a Function's status should say: of its target revision, and of its provisioned pods."""

from dataclasses import replace

from controller.causes import OF_LOADS, Cause
from controller.core import migrations
from controller.core.function import problems
from controller.core.function.state import FunctionState
from controller.core.pool.state import Need
from controller.core.revision import Verdict
from controller.problem import Owner, Problem
from controller.records import Readiness
from controller.records.provisioning import ProvisionedStatus
from controller.records.readiness import RECONCILING, STALLED, Progress

_FAULTS = {
    cause.camel_case: cause
    for cause in (
        *OF_LOADS,
        Cause.CRASHED,
        Cause.OUT_OF_MEMORY,
        Cause.CALL_TIMEOUT,
        Cause.SERVER_ERRORS,
    )
}


def ready(function: FunctionState, now: float) -> Readiness:
    """Whether its target loads."""
    target, blocker, meanwhile = function.target, problems.for_rollout(function, now), _meanwhile(function)
    if failed := _failed(function):
        return failed
    if target.has_loaded:
        if blocker:
            stuck = f"has loaded, but outdated pods cannot be replaced: {blocker}"
            return _condition(function, "True", "ReplacementBlocked", stuck)
        return _condition(function, "True", "Available", "has loaded")
    if target.problem:
        return _condition(
            function, "False", "PodsFailed", f"met only faulty pods{meanwhile}: {target.problem}"
        )
    if blocker:
        return _condition(function, "False", blocker.cause.camel_case, f"has no pod{meanwhile}: {blocker}")
    return _condition(function, "Unknown", "NotLoaded", f"has not been loaded yet{meanwhile}")


def serving(function: FunctionState, now: float) -> Readiness:
    """Whether its target is proven, and no call gets anything else. If False, waiting will not help."""
    if failed := _failed(function):
        return replace(failed, status="Unknown") if failed.reason == Cause.BUILDING.camel_case else failed
    target, blocker = function.target, problems.for_rollout(function, now)
    if target.inputs and (package := target.inputs.package).edited_since_build:
        unbuilt = f"is of an earlier build: Package {package.key} has been edited since"
        return _condition(function, "Unknown", Cause.BUILDING.camel_case, unbuilt)
    if target.verdict is Verdict.PROVEN and all(item.revision is target for item in function.serving):
        return _condition(
            function, "True", *(("Proven", "is proven") if function.safe else ("Loaded", "has loaded"))
        )
    if blocker:
        status = "False" if blocker.lasting and blocker.owner is Owner.POOL else "Unknown"
        return _condition(function, status, blocker.cause.camel_case, f"waits for a pod: {blocker}")
    if target.verdict is Verdict.PROBATION:
        return _condition(function, "Unknown", "Probation", "serves, and is on probation")
    if target.has_loaded:
        return _condition(function, "Unknown", "RollingOut", "is replacing older pods")
    return _condition(function, "Unknown", "NotLoaded", f"has not been loaded yet{_meanwhile(function)}")


def answer(function: FunctionState, now: float) -> Readiness:
    """Serving, for somebody who has asked for a trial: an earlier failure is not the last word."""
    condition, target = serving(function, now), function.target
    retried = target.verdict is not Verdict.UNTRIED and function.needs_trial(now)
    if retried and not target.paused(now, for_callers=False):
        return replace(condition, status="Unknown")
    return condition


def progress(function: FunctionState, serving: Readiness) -> Progress:
    """What is missing may be the next thing that the same deploy makes."""
    missing = function.unresolved and function.unresolved.is_missing
    conditions = {"True": "", "Unknown": RECONCILING, "False": RECONCILING if missing else STALLED}
    return Progress(serving.generation, conditions[serving.status])


def _failed(function: FunctionState) -> Readiness | None:
    target = function.target
    if problem := function.unresolved:
        return Readiness("False", problem.cause.camel_case, function.spec.generation, "", problem.message)
    works = target.has_loaded and any(item.revision is target for item in function.serving)
    if not target.fault or works:
        return None
    loads = target.fault.cause is Cause.CHECK_FAILED or target.fault.cause not in OF_LOADS
    what = "has failed" if loads else "does not load"
    return _condition(
        function, "False", target.fault.cause.camel_case, f"{what}{_meanwhile(function)}: {target.fault}"
    )


def _meanwhile(function: FunctionState) -> str:
    if function.outdated or (function.rolled_back and function.serving):
        return ", and older pods serve"
    return ", and the last good revision serves" if function.rolled_back else ""


def _condition(function: FunctionState, status: str, reason: str, text: str) -> Readiness:
    digest = function.target.digest
    return Readiness(status, reason, function.spec.generation, digest, f"Revision {digest} {text}")


def recall_verdict(function: FunctionState) -> None:
    """For its first target in this term, of which an earlier leader may have written."""
    target = function.target
    if stored := migrations.verdict(function.spec, target.digest):
        if stored.status == "True" or stored.reason == "RollingOut":
            target.verdict = Verdict.PROVEN
        elif stored.status == "False" and (cause := _FAULTS.get(stored.reason)):
            target.fail(Problem(cause, stored.message.partition(": ")[2]))


def provisioned_pods(function: FunctionState) -> int:
    """Any of its pods that can take a call counts, whatever it was loaded for."""
    count = sum(
        item.pod.observed.ready and not (item.spent or item.reserve) for item in list(function.serving)
    )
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
            str(problems.for_background(function, now, Need.PROVISIONED) or ""),
        )
    if plan.capped:
        reason, message = "ProvisionedClamped", f"the target is cut to {plan.target}. {message}".strip()
    return ProvisionedStatus(
        status, reason, spec.generation, pods, plan.target, spec.provisioning.target, message
    )
