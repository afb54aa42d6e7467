"""How a revision earns its place, and which one serves when it does not.

Under `safe`, a revision that has loaded and passed its check is on probation, while `replacement` keeps the
last good pods in reserve. It is proven when the time is up. If it fails first, they are wanted again.
"""

from controller.causes import Cause
from controller.core.function.state import FunctionState
from controller.core.pod.leases import lease_time
from controller.core.revision import Revision, Verdict
from controller.problem import Problem

KUBELETS_LAG = 10.0  # seconds within which it reports a crash
AFTERMATH = 2.0  # a call that ended this shortly before a crash may have caused it
LEAST_CALLS, FAILING_SHARE = 10, 0.9
CALLS_REMEMBERED = 20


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
        answered = conduct.first_answer + min(KUBELETS_LAG, function.settings.probation) <= now
        called = conduct.first_answer < now or any(item.leases or item.pod.work.awaited for item in pods)
        in_doubt = (called and not answered) or any(item.pod.work.abandoned for item in pods)
        if in_doubt and now < due + lease_time(function.spec):
            return  # its first calls may yet turn out badly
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


def strike(revision: Revision, problem: Problem, at: float) -> None:
    """One of its pods has crashed, or run into the timeout."""
    if revision.verdict is Verdict.PROBATION:
        revision.conduct.strikes += 1
        if revision.conduct.strikes > 1 or at < revision.conduct.first_answer + AFTERMATH:
            revision.fail(problem)


def calls_counted(function: FunctionState, since: float, calls: float, errors: float, now: float) -> None:
    """What the routers have counted since then. It says nothing if another revision was wanted meanwhile."""
    revision, target, last_good = function.wanted, function.target, function.last_good
    conduct = revision.conduct
    if since <= max(function.unsettled_at, conduct.since) or revision.verdict is Verdict.UNTRIED:
        return
    # While older pods answer too, only the latest calls tell of the new ones.
    recent = revision.verdict is not Verdict.PROBATION or function.unreplaced
    kept = min(1, max(0, CALLS_REMEMBERED - calls) / conduct.calls) if recent and conduct.calls else 1
    conduct.calls, conduct.errors = kept * conduct.calls + calls, kept * conduct.errors + errors
    if conduct.calls < LEAST_CALLS:
        return
    if target.failed_by(Cause.SERVER_ERRORS):
        # Its errors were not its own if they have ended, or if the last good code has them just afterwards.
        just_failed = now < target.conduct.since + 2 * function.settings.probation
        if revision is target and not _is_failing(target):
            target.loaded(now)
            return
        if revision is not target and just_failed and _is_failing(revision):
            target.pardon()
    if _is_failing(revision) and not (last_good and _is_failing(last_good)):
        message = f"{conduct.errors:.0f} of its {conduct.calls:.0f} calls ended with a status of 500 or more"
        if revision.verdict is Verdict.PROBATION:
            revision.fail(Problem(Cause.SERVER_ERRORS, message))


def _is_failing(revision: Revision) -> bool:
    return revision.conduct.errors >= FAILING_SHARE * revision.conduct.calls > 0
