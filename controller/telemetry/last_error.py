"""Which of a function's errors still counts. One that has been cured is not shown."""

import time

from controller.causes import OF_LOADS, Cause
from controller.core.function.state import FunctionState
from controller.core.revision import Verdict
from controller.problem import Problem
from controller.records.meta import unix_time
from controller.telemetry.recorder import Failure

# These leave nothing behind by which to tell that they are over, so they are shown for a while.
PASSING = {
    Cause.CONCURRENCY,
    Cause.POD_LIMIT,
    Cause.OVERLOAD,
    Cause.EMPTY_POOL,
    Cause.NO_LEADER,
    Cause.API_SERVER,
}
PASSING_SHOWN = 600.0


def failed_load(function: FunctionState) -> Failure | None:
    """Its last load, if that failed. After a failover, the kept pod or the Ready condition tells."""
    if function.target.evidence and (found := function.target.evidence.failure).loading:
        return Failure(found.at, found.status, found.cause, found.message)
    if (error := function.target.problem) and (ready := function.spec.ready):
        return Failure(unix_time(ready.since), error.status, error.cause, str(error))
    return None


def callers_fail(function: FunctionState, now: float) -> bool:
    """Most calls end in errors, or its code does not load, or has failed and serves for want of better."""
    if function.calls.mostly_fail(function.wanted.digest, now):
        return True
    if any(item.revision.verdict is not Verdict.FAILED for item in function.serving):
        return False
    if function.rolled_back:
        return function.wanted.problem is not None
    return function.target.verdict is Verdict.FAILED or failed_load(function) is not None


def of(function: FunctionState, refused: Failure | None, blocker: Problem | None) -> Failure | None:
    """`refused` is the last error that a caller or a load met since a load last succeeded."""
    if refused and refused.cause not in OF_LOADS:
        recent = refused.cause in PASSING and time.time() < refused.at + PASSING_SHOWN
        if recent or (blocker and blocker.cause is refused.cause):
            return refused
    return failed_load(function)
