"""Whose fault a failed load, a crash or a timeout is, and what is kept of it.

The cause is noted on the revision and on the pod. The log stays where it is: the pod is kept for a while, so
that Kubernetes' own RBAC decides who reads it, and no line of it ever passes through the controller.
"""

from dataclasses import replace

from controller.causes import Cause
from controller.core.function import probation
from controller.core.function.state import FunctionState
from controller.core.pod.specialization import Specialization, State
from controller.core.pod.state import Phase, PodState
from controller.core.pool.state import Pool
from controller.core.revision import MAX_TRIES, Evidence, Revision, Verdict
from controller.problem import Owner, Problem
from controller.records.failure import MAX_MESSAGE, Exit, PodFailure

EARLY = 60.0  # seconds after its load within which a crash without a call counts against it
NODES_LAG = 30.0  # within which a node says that it has ended a pod
MOST_KEPT = 10  # pods in one namespace
CRASH_SHOWN = 86400.0  # seconds, unless the function or its Environment changes


def load_failed(function: FunctionState, item: Specialization, problem: Problem, now: float) -> None:
    note(function, item.revision, item.pod, _failure(item, problem, now), now)
    count_failed_load(function, item, problem, now)


def count_failed_load(function: FunctionState, lost: Specialization, problem: Problem, now: float) -> None:
    """Not against proven code that was only to be kept warm: no later load might clear its name."""
    if function.kept_warm and not function.waiters and lost.revision.verdict is Verdict.PROVEN:
        function.rhythm.load_failed, function.rhythm.due = True, False
    else:
        others = (item for item in (*function.serving, *function.loading) if item is not lost)
        elsewhere = any(item.vouches_for(lost.revision) for item in others)
        lost.revision.load_failed(problem, now, loads_elsewhere=elsewhere)
    function.touch()


def lost_innocently(function: FunctionState, item: Specialization, owner: Owner, now: float) -> None:
    """Its runtime was ended by its node, or by another function in its pod."""
    if item.state is State.LOADING:
        why = "its node has ended it" if owner is Owner.NODE else "its runtime crashed"
        message = f"Function {item.function.key} did not load in pod {item.pod.observed.key.name}: {why}"
        count_failed_load(function, item, Problem(Cause.LOAD_FAILED, message, owner), now)
    found = item.revision.evidence
    if owner is Owner.NODE and found and found.failure is item.pod.failure and now < found.since + NODES_LAG:
        item.revision.pardon()  # the load failed because the pod was being ended
    function.unsettled_at = now
    function.touch()


def crashed(function: FunctionState, item: Specialization, ended: Exit, now: float) -> PodFailure:
    """A crash during a load may first be seen as a load that failed, and is only now explained."""
    observed, revision = item.pod.observed, item.revision
    what = "crashed" if item.has_served else "crashed while it loaded"
    how = ended.describe(observed.resources)
    problem = Problem(ended.cause, f"Function {item.function.key} {what} in pod {observed.key.name}: {how}")
    failure = replace(_failure(item, problem, ended.at or now), exit_code=ended.code)
    note(function, revision, item.pod, failure, now)
    if item.state is State.LOADING:
        count_failed_load(function, item, replace(problem, cause=Cause.LOAD_FAILED), now)
    elif item.has_served:  # the node's clock may be wrong, and counts whole seconds
        _mishap(function, item, problem, ended.at if item.began - 1 <= ended.at <= now else now, now)
    elif revision.fault:
        revision.problem = replace(revision.fault, message=problem.message)
    return failure


def timed_out(function: FunctionState, item: Specialization, now: float) -> PodFailure:
    """Its pod is not kept, since the call may still be running there."""
    spec, name = item.function, item.pod.observed.key.name
    problem = Problem(
        Cause.CALL_TIMEOUT,
        f"a call to Function {spec.key} ran into its timeout of {spec.timeout} s in pod {name}",
    )
    item.revision.evidence = Evidence(failure := _failure(item, problem, now), item.pod.observed.uid, now)
    _mishap(function, item, problem, now, now)
    return failure


def _mishap(function: FunctionState, item: Specialization, problem: Problem, at: float, now: float) -> None:
    """A pod that has first done good work is in no loop, or one caller's input could shut out the rest."""
    revision, uncalled = item.revision, item.last_used < item.serving_since
    probation.strike(revision, problem, at)
    has_worked = item.first_answer + probation.AFTERMATH <= at or (
        uncalled and at > item.serving_since + EARLY
    )
    revision.mishaps = 0 if has_worked else revision.mishaps + 1
    if revision.mishaps >= (1 if uncalled else MAX_TRIES):
        revision.pause(problem, now)
    function.touch()


def end_loops(function: FunctionState, now: float) -> None:
    for item in function.serving:
        if now >= item.first_answer + probation.KUBELETS_LAG and not item.pod.work.abandoned:
            item.revision.mishaps = 0


def _failure(item: Specialization, problem: Problem, at: float) -> PodFailure:
    what = problem.status, problem.cause, problem.message[:MAX_MESSAGE]
    return PodFailure(
        item.function.key, item.function.uid, item.revision.digest, at, *what, not item.has_served
    )


def note(function: FunctionState, revision: Revision, pod: PodState, failure: PodFailure, now: float) -> None:
    revision.evidence = Evidence(failure, pod.observed.uid, now)
    if not pod.shared:  # which is never kept for one function's sake
        pod.failure, namespace = failure, function.pool.namespace
        review_kept(function.pool)
        same = [other for other in namespace.failed if other.failure and other.failure.is_like(failure)]
        earlier = (other for other in namespace.failed if other not in same and other.phase is not Phase.GONE)
        namespace.failed = [*earlier, pod][-MOST_KEPT:]
        pod.touch()


def review_kept(pool: Pool) -> None:
    """A pod of its namespace may no longer be kept."""
    for pod in pool.namespace.failed:
        pod.touch()


def is_kept(function: FunctionState, pod: PodState, now: float) -> bool:
    """Whether a failed pod stays so that its log can be read. The kubelet restarts its runtime, which may
    run its code again, so it goes with its revision. It also goes if its namespace needs the room."""
    pool, found = function.pool, function.target.evidence
    if function.unresolved or not (found and found.failure is pod.failure and pod in pool.namespace.failed):
        return False
    in_the_way = pool.no_room() or any(map(_needs_room, pool.namespace.pools.values()))
    return (
        pod.phase is Phase.DRAINING and not in_the_way and now < found.since + pool.settings.keep_failed_pods
    )


def _needs_room(pool: Pool) -> bool:
    if pool.problem and pool.problem.cause in (Cause.QUOTA, Cause.SCHEDULING):
        return True
    return pool.limited is not None and pool.wanted < pool.asked.pods  # cut by the namespace's limit


def recent_crash(function: FunctionState, now: float) -> PodFailure | None:
    """Or a call that hung. A crash during a load lasts until a load succeeds."""
    found = function.target.evidence or function.wanted.evidence
    if found is None or (found.failure.loading and found.failure.exit_code is None):
        return None
    return found.failure if found.failure.loading or now < found.since + CRASH_SHOWN else None
