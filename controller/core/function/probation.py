"""How a revision earns its place, and which one serves when it does not.

Under `safe`, a revision that has loaded and passed its check is on probation, while `replacement` keeps the
last good pods in reserve. It is proven when the time is up. If it fails first, they are wanted again.
"""

from controller.causes import Cause
from controller.core.function.state import FunctionState
from controller.core.pod.leases import lease_time
from controller.core.revision import Revision, Verdict
from controller.problem import Problem

CRASH_LAG = 3.0  # a call that ended this shortly before a crash was reported may have caused it
LEAST_CALLS, FAILING_SHARE = 10, 0.9
CALLS_REMEMBERED = 20  # of a proven revision


def advance(function: FunctionState, now: float) -> bool:
    """True if another revision is now wanted."""
    before = function.wanted
    if before.verdict is Verdict.PROBATION:
        _end_if_due(function, before, now)
    if before.verdict is Verdict.PROVEN:
        function.last_good = before
        if before is function.target and not function.unresolved:
            function.fallback = None
    function.wanted = _wanted(function)
    return function.wanted is not before


def _end_if_due(function: FunctionState, revision: Revision, now: float) -> None:
    conduct = revision.conduct
    due = conduct.since + function.settings.probation
    if not function.safe:
        revision.verdict = Verdict.PROVEN
    elif now >= max(due, conduct.doubted_until):
        pods = [item for item in function.serving if item.revision is revision]
        answered = conduct.first_answer + CRASH_LAG <= now
        may_hang = any(item.pod.work.abandoned or (item.leases and not answered) for item in pods)
        if may_hang and now < due + lease_time(function.spec):
            return
        if answered or any(item.pod.observed.ready for item in pods):
            revision.verdict = Verdict.PROVEN
        elif not pods:  # it lost them before they could show anything
            revision.verdict = Verdict.UNTRIED


def _wanted(function: FunctionState) -> Revision:
    target, fallback, last_good = function.target, function.fallback, function.last_good
    # A Package or a Secret that is merely deleted leaves the target as good as it was.
    unusable = function.unresolved and not (function.unresolved.is_missing and function.is_unedited)
    if function.removed or not function.safe or not (unusable or target.verdict is Verdict.FAILED):
        return target
    if fallback and fallback.verdict is not Verdict.FAILED:
        return fallback
    return last_good if last_good and any(item.revision is last_good for item in function.serving) else target


def strike(revision: Revision, problem: Problem, now: float) -> None:
    """One of its pods has crashed, or run into the timeout."""
    if revision.verdict is Verdict.PROBATION:
        revision.conduct.strikes += 1
        if revision.conduct.strikes > 1 or now < revision.conduct.first_answer + CRASH_LAG:
            revision.fail(problem)


def calls_counted(function: FunctionState, since: float, calls: float, errors: float) -> None:
    """What the routers have counted since then. It says nothing unless one revision answered all of them."""
    revision, last_good = function.wanted, function.last_good
    if since <= function.unsettled_at or not revision.has_loaded:
        return
    conduct = revision.conduct
    kept = min(1, CALLS_REMEMBERED / (conduct.calls + calls)) if revision is last_good else 1
    conduct.calls, conduct.errors = kept * (conduct.calls + calls), kept * (conduct.errors + errors)
    if conduct.calls >= LEAST_CALLS and _is_failing(revision) and not (last_good and _is_failing(last_good)):
        message = f"{conduct.errors:.0f} of its {conduct.calls:.0f} calls ended with a status of 500 or more"
        revision.fail(Problem(Cause.SERVER_ERRORS, message))


def _is_failing(revision: Revision) -> bool:
    return revision.conduct.errors >= FAILING_SHARE * revision.conduct.calls > 0
