"""What the passing of time does: leases expire, and idle, unready and outdated pods retire."""

from controller.causes import RetireReason
from controller.core import on_call
from controller.core.function_state import FunctionState
from controller.core.pod_state import PodState, Specialization, State
from controller.core.state import LeaderState

UNREADY_GRACE = 30.0


def reap_at(state: LeaderState, specialization: Specialization) -> float | None:
    """When it will count as idle, if nothing keeps it. `retainPods` is not considered."""
    if specialization.leases or specialization.pod.websocket or specialization.pod.shared:
        return None
    timeout = specialization.function.idle_timeout
    timeout_or_default = state.settings.idle_timeout if timeout is None else timeout
    return specialization.last_used + max(timeout_or_default, state.settings.reaper_interval)


def sweep_function(state: LeaderState, function: FunctionState, now: float) -> None:
    for specialization in list(function.specializations.values()):
        if specialization.leases and specialization.expire_leases(now):
            on_call.released(state, function, specialization, now)
    for specialization in list(function.specializations.values()):
        if specialization.state is State.RETIRED and specialization.pod.shared and not specialization.leases:
            state.forget(specialization)
    idle = [item for item in function.serving if (due := reap_at(state, item)) is not None and now >= due]
    surplus = len(function.serving) - function.spec.retain_pods
    if idle and surplus > 0 and state.effects.may_claim():  # else no pod could take their place
        state.retire(sorted(idle, key=lambda item: item.last_used)[:surplus], RetireReason.IDLE, now)


def sweep_pod(state: LeaderState, pod: PodState, now: float) -> None:
    pool = state.pools.get(pod.observed.environment)
    if not pod.active or not (pod.term or pod.used) or pool is None or pool.environment is None:
        return
    if pod.unready_since is not None and now - pod.unready_since >= UNREADY_GRACE:
        state.drain(pod, RetireReason.UNREADY, now)
    elif not pool.matches(pod) and not pool.environment.error:
        # A broken edit of the Environment must not take down the pods that work.
        if pool.proven == pool.environment.runtime_hash:
            for specialization in pod.specializations:
                if specialization.state is State.SERVING:
                    state.outdated.setdefault(specialization, RetireReason.ENVIRONMENT_CHANGED)
        elif pod.specializations and pool.on_trial != pool.environment.runtime_hash:
            pool.on_trial = pool.environment.runtime_hash
            state.effects.pool_changed(pool)
        if pod.spare and all(specialization.state is State.RETIRED for specialization in pod.specializations):
            state.drain(pod, RetireReason.ENVIRONMENT_CHANGED, now)


def refresh_one(state: LeaderState, now: float) -> None:
    while state.outdated and state.effects.may_claim():
        specialization, reason = state.outdated.popitem(last=False)
        if specialization.state is State.SERVING:
            return state.retire([specialization], reason, now)
    return None
