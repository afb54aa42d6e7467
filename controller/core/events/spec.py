"""News of Functions, Environments, and what functions are loaded from."""

from dataclasses import replace

from controller.causes import RetireReason
from controller.core.function import evidence, replacement, status
from controller.core.function.replacement import Replacement
from controller.core.function.schedule import Plan
from controller.core.function.state import FunctionState
from controller.core.resolve import Missing, ResolvedFunction
from controller.core.state import LeaderState
from controller.problem import Problem
from controller.records import Environment, Function, Key


def function_seen(
    state: LeaderState, now: float, spec: Function, outcome: ResolvedFunction | Problem
) -> FunctionState:
    """Takes in a Function, with its inputs or the reason why it has none."""
    function = state.function(spec)
    previous, target = function.spec, function.target
    same = isinstance(outcome, ResolvedFunction) and outcome.revision == target.digest
    if isinstance(outcome, ResolvedFunction) and same and previous is spec and not function.unresolved:
        target.inputs = outcome
        return function

    if spec.error:  # the limits of its last valid spec still apply
        spec = replace(previous, generation=spec.generation, error=spec.error, ready=spec.ready)
    function.spec = spec
    _join_pool(state, function)
    if isinstance(outcome, Problem):
        function.unresolved = outcome
    else:
        function.unresolved, function.target = None, function.revision(outcome.revision)
        function.target.inputs = outcome
        if target.inputs is None:
            status.recall_verdict(function)
        if spec.resources != previous.resources:
            function.target.pardon()  # it may have failed for lack of memory
    if target.evidence:
        evidence.review_kept(function.pool)

    for item in [*function.loading, *function.serving]:
        replacement.follow_edit(function, item, previous)
        replacement.review(function, item)
    replacement.give_up_needless_loads(function, now)
    for item in list(function.serving) if spec.once_only and not previous.once_only else ():
        function.retire(item, RetireReason.FUNCTION_CHANGED, now)  # it may have had a call
    function.touch()
    return function


def _join_pool(state: LeaderState, function: FunctionState) -> None:
    left, function.pool = function.pool, state.pool_or_blank(function.spec.environment)
    if left is not function.pool and left.enqueue(function.spec.uid, None):
        left.touch()


def function_gone(state: LeaderState, now: float, function: FunctionState, problem: Problem) -> None:
    """It was deleted, or is no longer ours to serve. Its state stays for as long as untaps may come."""
    function.unresolved = problem
    function.replacements.clear()
    function.refuse_waiters(problem)
    replacement.give_up_needless_loads(function, now)
    for item in list(function.serving):
        function.retire(item, RetireReason.FUNCTION_REMOVED, now)
    if function.target.evidence:
        evidence.review_kept(function.pool)
    function.touch()


def planned(state: LeaderState, now: float, function: FunctionState, plan: Plan) -> None:
    function.plan = plan
    function.touch()


def alias_moved(state: LeaderState, now: float, version: FunctionState, pods: int) -> None:
    """Calls are about to come that so many pods have served until now."""
    lacking = pods - version.pod_count - sum(item.old is None for item in version.replacements)
    version.replacements += [Replacement(None, last_used=now) for _ in range(lacking)]
    version.touch()


def environment_seen(state: LeaderState, now: float, environment: Environment) -> None:
    pool = state.pool(environment.key)
    previous = pool.environment
    pool.set_environment(environment)
    pool.touch()
    if previous is None:
        pool.known_since = now
    if previous is None or previous.runtime_hash != environment.runtime_hash:
        for function in _functions_of(state, environment.key):
            _join_pool(state, function)
            function.target.pardon()  # what failed to load may do so in the new runtime
            function.touch()
        for pod in state.pods.values():
            if pod.observed.environment == environment.key:
                pod.touch()


def environment_gone(state: LeaderState, now: float, key: Key) -> None:
    """Idle pods in a ReplicaSet are left to go with their Deployment, which would only replace them."""
    if (pool := state.pool(key)).environment:
        pool.set_environment(None)
        pool.touch_neighbours()
    for function in _functions_of(state, key):
        if not function.unresolved:
            function_seen(state, now, function.spec, Missing("Environment", key).problem)
    for pod in state.pods.values():
        if pod.observed.environment == key and pod.active and (pod.used or pod.spare):
            pod.drain(RetireReason.ENVIRONMENT_REMOVED, state.settings, now)


def _functions_of(state: LeaderState, environment: Key) -> list[FunctionState]:
    return [function for function in state.functions.values() if function.spec.environment == environment]
