"""Whose fault a failed load or a crash is, and what is kept of it.

The cause is noted on the revision and on the pod. The log stays where it is: the pod is kept for a while, so
that Kubernetes' own RBAC decides who reads it, and no line of it ever passes through the controller.
"""

from dataclasses import replace

from controller.causes import Cause
from controller.core.function.state import FunctionState
from controller.core.pod.specialization import Specialization, State
from controller.core.pod.state import Phase, PodState
from controller.core.pool.state import Pool
from controller.core.revision import Evidence, Revision, Verdict
from controller.problem import Owner, Problem
from controller.records.failure import MAX_MESSAGE, Exit, PodFailure

EARLY = 60.0  # seconds after its load within which a crash counts as a failure of that load
NODES_LAG = 30.0  # within which a node says that it has ended a pod
MOST_KEPT = 10  # pods in one namespace
CRASH_SHOWN = 86400.0  # seconds, unless the function or its Environment changes


def load_failed(function: FunctionState, item: Specialization, problem: Problem, now: float) -> None:
    what = problem.status, problem.cause, problem.message[:MAX_MESSAGE]
    failure = PodFailure(item.function.key, item.function.uid, item.revision.digest, now, *what, loading=True)
    note(function, item.revision, item.pod, failure, now)
    _count(function, item, problem, now)


def runtime_lost(function: FunctionState, item: Specialization, owner: Owner, now: float) -> None:
    """Unless a call may be to blame, that counts as a failed load."""
    uncalled = item.state is State.SERVING and item.last_used < item.serving_since
    if item.state is State.LOADING or (uncalled and now < item.serving_since + EARLY):
        why = "its node has ended it" if owner is Owner.NODE else "its runtime crashed"
        message = f"Function {item.function.key} did not load in pod {item.pod.observed.key.name}: {why}"
        _count(function, item, Problem(Cause.LOAD_FAILED, message, owner), now)
    found = item.revision.evidence
    if owner is Owner.NODE and found and found.failure is item.pod.failure and now < found.since + NODES_LAG:
        item.revision.pardon()  # the load failed because the pod was being ended
        function.touch()


def _count(function: FunctionState, lost: Specialization, problem: Problem, now: float) -> None:
    others = (item for item in (*function.serving, *function.loading) if item is not lost)
    lost.revision.load_failed(problem, now, loads_elsewhere=any(map(function.vouches_for_target, others)))
    function.touch()


def crashed(function: FunctionState, item: Specialization, ended: Exit, now: float) -> PodFailure:
    """A crash during a load is first seen as a load that failed, and is only now explained."""
    observed, revision, loading = item.pod.observed, item.revision, not item.has_served
    what = "crashed while it loaded" if loading else "crashed"
    how = ended.describe(observed.resources)
    message = f"Function {item.function.key} {what} in pod {observed.key.name}: {how}"
    names = item.function.key, item.function.uid, revision.digest
    failure = PodFailure(*names, ended.at, 422, ended.cause, message, loading, ended.code)
    note(function, revision, item.pod, failure, now)
    if loading and revision.problem and revision.verdict is Verdict.FAILED:
        revision.problem = replace(revision.problem, cause=Cause.LOAD_FAILED, message=message)
    return failure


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
    in_the_way = pod.departure or pool.namespace_full or any(map(_needs_room, pool.namespace.pools.values()))
    return (
        pod.phase is Phase.DRAINING and not in_the_way and now < found.since + pool.settings.keep_failed_pods
    )


def _needs_room(pool: Pool) -> bool:
    if pool.problem and pool.problem.cause in (Cause.QUOTA, Cause.SCHEDULING):
        return True
    return pool.limited is not None and pool.wanted < pool.asked.pods  # cut by the namespace's limit


def recent_crash(function: FunctionState, now: float) -> PodFailure | None:
    """One during a load lasts until a load succeeds."""
    found = function.target.evidence
    if found is None or found.failure.exit_code is None:
        return None
    return found.failure if found.failure.loading or now < found.since + CRASH_SHOWN else None
