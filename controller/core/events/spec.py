"""News of Functions, Environments, and what functions are loaded from."""

from dataclasses import replace

from controller.causes import RetireReason
from controller.core.function import evidence, probation, replacement, status
from controller.core.function.replacement import Replacement
from controller.core.function.schedule import Plan
from controller.core.function.state import FunctionState
from controller.core.resolve import Catalog, Missing, ResolvedFunction
from controller.core.revision import Revision, Verdict
from controller.core.state import LeaderState
from controller.problem import Blocked, Problem
from controller.records import Environment, Function, Key

TRIAL_ASKED = 30.0  # seconds


def function_seen(
    state: LeaderState, now: float, spec: Function, outcome: ResolvedFunction | Problem, catalog: Catalog
) -> FunctionState:
    """Takes in a Function, with its inputs or the reason why it has none."""
    function = state.function(spec)
    previous, target = function.spec, function.target
    unchanged = previous is spec and function.can_load_target and not function.rolled_back
    if unchanged and isinstance(outcome, ResolvedFunction) and outcome.revision == target.digest:
        target.inputs = outcome
        return function

    if spec.error:  # the limits of its last valid spec still apply
        spec = replace(
            previous, generation=spec.generation, error=spec.error, ready=spec.ready, serving=spec.serving
        )
    function.spec = spec
    _join_pool(state, function)
    if isinstance(outcome, Problem):
        function.unresolved = outcome
    else:
        _set_target(function, previous, outcome)
    function.fallback = _fallback(function, catalog)
    if target.evidence:
        evidence.review_kept(function.pool)

    for item in [*function.loading, *function.serving]:
        replacement.follow_edit(function, item, previous)
    probation.advance(function, now)
    replacement.review_all(function, now)
    for item in list(function.serving) if spec.once_only and not previous.once_only else ():
        function.retire(item, RetireReason.FUNCTION_CHANGED, now)  # it may have had a call
    function.touch()
    return function


def _set_target(function: FunctionState, previous: Function, inputs: ResolvedFunction) -> None:
    spec, earlier, target = function.spec, function.target, function.revision(inputs.revision)
    is_first = earlier.inputs is None
    function.unresolved, function.target, target.inputs = None, target, inputs
    if is_first and target.verdict is Verdict.UNTRIED:
        status.recall_verdict(function)
    elif target is not earlier or (spec.generation, spec.check) != (previous.generation, previous.check):
        target.pardon()  # it may have lacked memory or time, and this is how its owner asks for another try


def _fallback(function: FunctionState, catalog: Catalog) -> Revision | None:
    """The last good spec and archive, with the Secrets and ConfigMaps of today."""
    last_good = function.last_good
    good = last_good.inputs if last_good and function.safe else None
    if not (last_good and good and good.function.environment == function.spec.environment):
        return None
    try:
        inputs = catalog.resolve(good.function, good.package)
    except Blocked:
        return None
    if inputs.revision == function.target.digest and not function.unresolved:
        return None
    last_good.inputs = replace(
        good, package=inputs.package
    )  # which may now have the last copy of its literal
    fallback = function.revision(inputs.revision)
    fallback.inputs, fallback.content = inputs, fallback.content or last_good.content
    return fallback


def trial_asked(state: LeaderState, now: float, function: FunctionState) -> None:
    """Somebody waits to hear whether it works, so it is tried although nobody calls it."""
    function.trial_until = now + TRIAL_ASKED
    function.touch()


def _join_pool(state: LeaderState, function: FunctionState) -> None:
    left, function.pool = function.pool, state.pool_or_blank(function.spec.environment)
    if left is not function.pool and left.enqueue(function.spec.uid, None):
        left.touch()


def function_gone(state: LeaderState, now: float, function: FunctionState, problem: Problem) -> None:
    """It was deleted, or is no longer ours to serve. Its state stays for as long as untaps may come."""
    function.unresolved = problem
    function.replacements.clear()
    function.refuse_waiters(problem)
    replacement.review_all(function, now)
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
            for revision in filter(None, (function.target, function.fallback)):
                revision.pardon()  # what failed to load may do so in the new runtime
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
        function.unresolved, function.fallback = (
            function.unresolved or Missing("Environment", key).problem,
            None,
        )
        function.touch()
    for pod in state.pods.values():
        if pod.observed.environment == key and pod.active and (pod.used or pod.spare):
            pod.drain(RetireReason.ENVIRONMENT_REMOVED, state.settings, now)


def _functions_of(state: LeaderState, environment: Key) -> list[FunctionState]:
    return [function for function in state.functions.values() if function.spec.environment == environment]
