"""What is kept when a function crashes or fails to load.

The cause is noted on the function and on its pod. The log stays where it is: the pod is kept for a while, so
that Kubernetes' own RBAC decides who reads it, and no line of it ever passes through the controller.
"""

from controller.causes import Cause, RetireReason
from controller.core.errors import Blocked
from controller.core.function_state import Evidence, FunctionState
from controller.core.pod_state import Phase, PodState, Specialization
from controller.core.pool import Pool
from controller.core.state import LeaderState
from controller.records.failure import MAX_MESSAGE, PodFailure

MOST_KEPT = 10  # pods in one namespace
CRASH_SHOWN = 86400.0  # seconds, unless the function or its Environment changes


def load_failed(
    state: LeaderState, item: Specialization, error: Blocked, now: float, unix_now: float
) -> None:
    names = item.function.key, item.function.uid, item.revision
    failure = PodFailure(*names, unix_now, error.status, error.cause, str(error)[:MAX_MESSAGE], loading=True)
    if item.pod.shared:  # which serves on
        state.functions[failure.uid].evidence = Evidence(failure, item.pod, now)
    else:
        _note(state, item.pod, failure, now)


def runtime_ended(state: LeaderState, pod: PodState, now: float) -> None:
    """A crash during a load is first seen as a load that failed, and is only now explained."""
    ended, name = pod.observed.last_exit, pod.observed.key.name
    if ended is None or (pod.failure and pod.failure.exit_code is not None):
        return
    for item in pod.specializations:
        loading, function = not item.has_served, state.functions[item.function.uid]
        item.drop_leases()
        if function.removed:
            continue
        what = "crashed while it loaded" if loading else "crashed"
        message = (
            f"Function {item.function.key} {what} in pod {name}: {ended.describe(pod.observed.resources)}"
        )
        names = item.function.key, item.function.uid, item.revision
        failure = PodFailure(*names, ended.at, 422, ended.cause, message, loading, ended.code)
        _note(state, pod, failure, now)
        if loading and function.backoff.blames_function and item.revision == function.revision:
            function.backoff.error = Blocked(422, Cause.LOAD_FAILED, message)
        state.effects.crashed(function, failure)


def inherit(
    state: LeaderState, pod: PodState, function: FunctionState | None, age: float, now: float
) -> None:
    """Takes over a failed pod that an earlier leader kept. `age` is the seconds since it failed."""
    if pod.phase is Phase.INHERITED and (failure := pod.observed.failure):
        pod.distrust()
        state.drain(pod, RetireReason.FENCED, now, dead=True)
        if function is None or function.removed or function.spec.uid != failure.uid:
            return
        if not (function.evidence and function.evidence.failure.at > failure.at):
            _note(state, pod, failure, now - max(0, age))


def _note(state: LeaderState, pod: PodState, failure: PodFailure, now: float) -> None:
    function = state.functions[failure.uid]
    function.evidence = Evidence(failure, pod, now)
    pod.note_failure(failure)
    kept = state.failed_pods.setdefault(pod.observed.key.namespace, [])
    earlier = [other for other in kept if other is not pod]
    kept[:] = [*(other for other in earlier if is_kept(state, other, now)), pod][-MOST_KEPT:]
    for other in earlier:
        if other not in kept:
            state.effects.pod_changed(other)


def forget_failed_load(state: LeaderState, function: FunctionState) -> None:
    """For when a load succeeds, or the failing edit is reverted to a revision that serves."""
    if function.evidence and function.evidence.failure.loading:
        state.effects.pod_changed(function.evidence.pod)
        function.evidence = None


def is_kept(state: LeaderState, pod: PodState, now: float) -> bool:
    """Whether a failed pod stays so that its log can be read. It goes if its namespace needs the room."""
    function = state.functions.get(pod.failure.uid) if pod.failure else None
    pool = state.pools.get(pod.observed.environment)
    if not (function and function.evidence and function.evidence.pod is pod and pool and pool.environment):
        return False
    short_of_room = any(_needs_room(other) for other in state.pools_in(pool.key.namespace))
    in_the_way = short_of_room or state.namespace_full(pool) or pod.observed.node in state.cordoned
    # A load that timed out may yet finish. Its pod must not go on running replaced code or Secrets.
    failure = function.evidence.failure
    withdrawn = failure.cause is Cause.LOAD_TIMEOUT and failure.revision != function.revision
    return (
        pod.phase is Phase.DRAINING
        and not (pod.shared or in_the_way or withdrawn)
        and now < function.evidence.since + state.settings.keep_failed_pods
        and pod in state.failed_pods.get(pod.observed.key.namespace, ())
    )


def _needs_room(pool: Pool) -> bool:
    if pool.obstacle and pool.obstacle.cause in (Cause.QUOTA, Cause.SCHEDULING):
        return True
    return pool.limited is not None and pool.wanted < pool.asked.pods  # cut by the namespace's limit


def recent_crash(state: LeaderState, function: FunctionState, now: float) -> Evidence | None:
    """One during a load lasts until a load succeeds. Any other is taken as cured by a change."""
    evidence, pool = function.evidence, state.pools.get(function.spec.environment)
    if evidence is None or evidence.failure.exit_code is None:
        return None
    same_runtime = (
        pool and pool.environment and pool.environment.runtime_hash == evidence.pod.observed.runtime_hash
    )
    unchanged = same_runtime and evidence.failure.revision == function.last_revision
    return (
        evidence if evidence.failure.loading or (unchanged and now < evidence.since + CRASH_SHOWN) else None
    )
