"""Events about Functions, Environments, and what functions are loaded from."""

from dataclasses import replace

from controller.causes import Cause, RetireReason
from controller.core import on_pod
from controller.core.backoff import Backoff
from controller.core.errors import Blocked, Missing
from controller.core.function_state import FunctionState
from controller.core.resolve import ResolvedFunction
from controller.core.revisions import carry_over, retire_superseded
from controller.core.state import LeaderState
from controller.records import Environment, Function, Key

_LOAD_FAILURES = {cause.camel_case: cause for cause in (Cause.LOAD_FAILED, Cause.LOAD_TIMEOUT)}


def function_seen(
    state: LeaderState, spec: Function, outcome: ResolvedFunction | Blocked, now: float
) -> FunctionState:
    """Takes in a Function, with its target or the reason why it has none. What is loaded goes on serving,
    unless an `immediate` edit has superseded it."""
    function = state.function(spec)
    previous, previous_target = function.spec, function.target
    target = outcome if isinstance(outcome, ResolvedFunction) else None
    if previous is spec and target and target.revision == function.revision:
        function.target = target
        return function

    function.safe, function.published = state.settings.is_safe(spec), state.settings.publishes(spec)
    if spec.error:  # the limits of its last valid spec still apply
        spec = replace(previous, generation=spec.generation, error=spec.error, ready=spec.ready)
    function.spec, function.target = spec, target
    function.last_revision = function.revision or function.last_revision
    function.unresolved = outcome if isinstance(outcome, Blocked) else None
    if target and (previous_target is None or previous_target.revision != target.revision):
        _recall_verdict(function, target)
    elif spec.resources != previous.resources:
        function.backoff = Backoff()  # it may have failed for lack of memory
    if previous.environment != spec.environment and (pool := state.pools.get(previous.environment)):
        pool.enqueue(function, None)
        state.effects.pool_changed(pool)

    live = [*function.loading, *function.serving]
    for specialization in live:
        carry_over(state, function, specialization, previous)
    retire_superseded(state, function, live, now, all_of_them=spec.once_only and not previous.once_only)
    state.effects.function_changed(function)
    return function


def _recall_verdict(function: FunctionState, target: ResolvedFunction) -> None:
    """A new target is untried, unless an earlier leader has left a verdict in the Function's status."""
    function.backoff, stored = Backoff(), function.spec.ready
    if stored is None:
        return
    # The first release, and Fission's executor, name a generation and no revision.
    by_generation = not (stored.revision or function.loaded_revision)
    if stored.revision == target.revision or (
        by_generation and stored.generation == function.spec.generation
    ):
        if stored.status == "True":
            function.loaded_revision = target.revision
        elif cause := _LOAD_FAILURES.get(stored.reason):
            function.backoff = Backoff(Blocked(422, cause, stored.message.partition(": ")[2]))


def function_gone(state: LeaderState, function: FunctionState, refusal: Blocked, now: float) -> None:
    """It was deleted, or is no longer ours to serve. Its state stays for as long as untaps may come."""
    function.target, function.unresolved = None, refusal
    function.vacancies.clear()
    function.evidence = None
    function.refuse_waiters(refusal)
    state.retire([*function.loading, *function.serving], RetireReason.FUNCTION_REMOVED, now)
    state.reconcile(function, now)


def alias_moved(state: LeaderState, version: FunctionState, pods: int, now: float) -> None:
    """Calls are about to come that so many pods have served until now."""
    version.vacancies += [now] * (pods - version.pod_count - len(version.vacancies))
    state.reconcile(version, now)


def environment_seen(state: LeaderState, environment: Environment, now: float) -> None:
    pool = state.pool(environment.key)
    previous = pool.environment
    pool.set_environment(environment)
    if previous is None:
        pool.known_since = now
    if previous is None or previous.runtime_hash != environment.runtime_hash:
        for function in _functions_of(state, environment.key):
            function.backoff = Backoff()  # what failed to load may do so in the new runtime
        for pod in [pod for pod in state.pods.values() if pod.observed.environment == environment.key]:
            on_pod.review(state, pod, now)
        for function in _functions_of(state, environment.key):
            state.reconcile(function, now)
    for pod in pool.members:
        state.effects.pod_changed(pod)
    state.dispatch(pool, now)
    state.effects.pool_changed(pool)


def environment_gone(state: LeaderState, key: Key, now: float) -> None:
    """Idle pods in a ReplicaSet are left to go with their Deployment, which would only replace them."""
    state.pool(key).set_environment(None)
    for function in _functions_of(state, key):
        if function.target:
            function_seen(state, function.spec, Missing("Environment", key), now)
    for pod in list(state.pods.values()):
        if pod.observed.environment == key and pod.active and (pod.used or pod.spare):
            state.drain(pod, RetireReason.ENVIRONMENT_REMOVED, now)


def _functions_of(state: LeaderState, environment: Key) -> list[FunctionState]:
    return [function for function in state.functions.values() if function.spec.environment == environment]
