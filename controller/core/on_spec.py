"""News about Functions, Environments, and what functions are loaded from."""

from controller.causes import RetireReason
from controller.core.errors import Blocked, Missing
from controller.core.function_state import FunctionState
from controller.core.pod_state import Specialization
from controller.core.resolve import ResolvedFunction
from controller.core.state import LeaderState
from controller.records import Environment, Function, Key


def function_seen(state: LeaderState, spec: Function, now: float) -> FunctionState:
    """A new generation retires the old one's pods at once."""
    function = state.functions.get(spec.uid)
    if function is None:
        function = state.functions[spec.uid] = FunctionState(spec)
    elif function.spec is not spec:
        previous, function.spec = function.spec, spec
        if spec.generation != previous.generation:
            function.target = None
            state.retire([*function.loading, *function.serving], RetireReason.FUNCTION_CHANGED, now)
    return function


def function_resolved(state: LeaderState, resolved: ResolvedFunction, now: float) -> FunctionState:
    """Other changes queue the pods for retirement, since one Secret can touch hundreds."""
    function = function_seen(state, resolved.function, now)
    previous, function.target = function.target, resolved
    if previous is None or previous.revision != resolved.revision:
        function.failures, function.retry_at = 0, 0
        for specialization in function.serving:
            check_revision(state, function, specialization)
        state.reconcile(function, now)
    return function


def check_revision(state: LeaderState, function: FunctionState, specialization: Specialization) -> None:
    if function.target and specialization.record.revision != function.target.revision:
        state.outdated.setdefault(specialization, RetireReason.REFRESHED)


def resolution_failed(state: LeaderState, function: FunctionState, refusal: Blocked) -> None:
    """Nothing can be loaded for now, but what is loaded goes on serving."""
    function.target = None
    function.refuse_waiters(refusal)


def function_gone(state: LeaderState, function: FunctionState, refusal: Blocked, now: float) -> None:
    """It was deleted, or is no longer ours to serve. Its state stays for as long as untaps may come."""
    resolution_failed(state, function, refusal)
    state.retire([*function.loading, *function.serving], RetireReason.FUNCTION_REMOVED, now)


def environment_seen(state: LeaderState, environment: Environment, now: float) -> None:
    pool = state.pool(environment.key)
    pool.set_environment(environment)
    for pod in list(pool.members):
        state.effects.pod_changed(pod)
    state.dispatch(pool, now)
    state.effects.pool_changed(pool)


def environment_gone(state: LeaderState, key: Key, now: float) -> None:
    """Idle pods in a ReplicaSet are left to go with their Deployment, which would only replace them."""
    pool = state.pool(key)
    pool.set_environment(None)
    for function in state.functions.values():
        if function.spec.environment == key:
            resolution_failed(state, function, Missing("Environment", key))
    for pod in list(state.pods.values()):
        if pod.observed.environment == key and pod.active and (pod.used or pod.spare):
            state.drain(pod, RetireReason.ENVIRONMENT_REMOVED, now)
