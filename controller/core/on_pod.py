"""News about pods: from the watch, from their fetchers, and from their nodes."""

from collections.abc import Mapping

from controller.core import on_spec
from controller.core.pod_state import Phase, PodState, State
from controller.core.state import LeaderState
from controller.records import Function, Pod, SocketEvent
from controller.records.fission import DEFAULT_FUNCTION_TIMEOUT

CPU_THRESHOLD = 0.85
SOCKET_DELAY = 0.25  # lets a batch of Events that is out of order arrive whole


def seen(state: LeaderState, observed: Pod, now: float) -> PodState:
    pod = state.pods.get(observed.uid)
    if pod is None:
        pod = state.pods[observed.uid] = PodState(observed, seen=now, new_born=not observed.ready)
        pod.pinned = observed.node in state.cordoned and not (observed.ready or observed.claimed)
    previous, pod.observed = pod.observed, observed
    pod.socket_opened = max(pod.socket_opened, observed.websocket)
    if observed.ready:
        pod.unready_since = None
    elif pod.unready_since is None:
        pod.unready_since = now

    if observed.terminating:
        lost(state, pod, now)
    elif observed.finished:
        state.drain(pod, "finished", now, dead=True)
    elif pod.host and observed.ip != previous.ip:
        state.drain(pod, "restarted", now, dead=True)
    elif pod.active and pod.term and observed.term != pod.term:
        pod.used = True  # someone else has had a hand in it
        state.drain(pod, "fenced", now)
    else:
        review(state, pod, now)
    if pod.phase is not Phase.GONE:
        _refile(state, pod, now)
        state.effects.pod_changed(pod)
    return pod


def review(state: LeaderState, pod: PodState, now: float) -> None:
    """Drains a pod that can no longer be trusted with calls."""
    observed = pod.observed
    if any(specialization.record.restarts != observed.restarts for specialization in pod.specializations):
        if pod.active or pod.drain_deadline:
            state.drain(pod, "restarted", now, dead=True)
    elif not pod.active or (not pod.term and (observed.term or observed.loaded)):
        pass  # another term's pod is adopted or fenced first
    elif observed.node in state.cordoned and not (observed.tolerates_cordon or pod.pinned):
        state.drain(pod, "cordoned", now)
    elif pod.socket_closed > pod.socket_opened and not pod.shared:
        state.drain(pod, "inactive", now)


def _refile(state: LeaderState, pod: PodState, now: float) -> None:
    for specialization in list(pod.specializations):
        if specialization.state is State.SERVING:
            function = state.functions[specialization.function.uid]
            function.refile(specialization)
            state.serve(function, now)
    pool = state.pool(pod.observed.environment)
    if pod in pool.members or not pod.observed.claimed or pool.environment is None:
        state.effects.pool_changed(pool)
    pool.refile(pod)
    state.dispatch(pool, now)


def lost(state: LeaderState, pod: PodState, now: float) -> None:
    """The pod is being deleted, by us or by anyone else."""
    if pod.phase is Phase.GONE:
        return
    state.drain(pod, "deleted", now, dead=True)
    pod.phase = Phase.GONE
    for specialization in list(pod.specializations):
        state.forget(specialization)
    if (pool := state.pools.get(pod.observed.environment)) and pod in pool.members:
        pool.refile(pod)
        state.effects.pool_changed(pool)


def removed(state: LeaderState, uid: str, now: float) -> None:
    """The watch will not mention this pod again, so it is safe to forget that it was taken."""
    if pod := state.pods.pop(uid, None):
        lost(state, pod, now)


def held(state: LeaderState, pod: PodState, host: str, now: float) -> None:
    """Our hold has landed, and the pod can be reached at `host`."""
    if pod.phase is not Phase.NEW or pod.observed.term != state.term:
        return
    pod.phase, pod.host, pod.term = Phase.HELD, host, state.term
    pool = state.pool(pod.observed.environment)
    if pool.matches(pod):
        pool.proven = pod.observed.runtime_hash
    if pod.new_born:  # capped, since an outage says nothing about the next refill
        pool.refill += (min(now - pod.seen, 4 * pool.refill + 1) - pool.refill) / 4
    review(state, pod, now)
    _refile(state, pod, now)
    state.effects.pod_changed(pod)


def adopt(state: LeaderState, pod: PodState, functions: Mapping[str, Function], now: float) -> None:
    """Takes over a pod that an earlier leader recorded as loaded. `functions` holds, by UID, those of
    its functions that still exist."""
    if pod.phase is not Phase.NEW or pod.used or not pod.observed.loaded:
        return
    observed = pod.observed
    pod.used, pod.shared = True, observed.loaded[0].shared
    pod.spare = pod.shared and observed.claimed
    if not pod.shared:  # a shared pod is held anew, since we shall load more into it
        pod.phase, pod.term, pod.host = Phase.TAKEN, observed.term, observed.ip
    # The leases that the earlier leader granted died with it.
    pod.keep_until = now + max((f.timeout for f in functions.values()), default=DEFAULT_FUNCTION_TIMEOUT)
    unfit = []
    for record in observed.loaded:
        if spec := functions.get(record.uid):
            function = on_spec.function_seen(state, spec, now)
            fits = spec.generation == record.generation and not spec.once_only and state.room(function)
            fits = fits and len(function.serving) + len(function.loading) < spec.concurrency
            specialization = state.install(pod, function, record, now)
            function.set_state(specialization, State.SERVING if fits else State.RETIRED)
            if fits:
                on_spec.check_revision(state, function, specialization)
            else:
                unfit.append(specialization)
    moved = any(_moved(record.address, observed) for record in observed.loaded)
    if moved or any(record.restarts != observed.restarts for record in observed.loaded):
        state.drain(pod, "restarted", now, dead=True)
    elif not pod.specializations:
        state.drain(pod, "function-removed", now)
    state.retire(unfit, "function-changed", now)
    review(state, pod, now)
    _refile(state, pod, now)
    state.effects.pod_changed(pod)


def _moved(address: str, pod: Pod) -> bool:
    """A pod's own Service is named after its UID, and follows it."""
    return address.rpartition(":")[0].strip("[]") != pod.ip and pod.uid not in address


def fenced(state: LeaderState, pod: PodState, timeout: float, now: float) -> None:
    """The pod's history is unknown: it may be answering a call, for `timeout` at most."""
    pod.used, pod.keep_until = True, now + timeout
    state.drain(pod, "fenced", now)


def socket_event(state: LeaderState, pod: PodState, event: SocketEvent) -> None:
    """Only the latest time of each kind is kept, so order and repeats do not matter."""
    ours = event.pod_uid == pod.observed.uid or (not event.pod_uid and event.at >= pod.observed.created * 1e9)
    if not ours or (pod.idle and pod.observed.term in ("", state.term)):
        return
    if event.reason == event.OPENED:
        pod.socket_opened = max(pod.socket_opened, event.at)
    elif event.reason == event.CLOSED:
        pod.socket_closed = max(pod.socket_closed, event.at)
    state.effects.pod_changed(pod, SOCKET_DELAY)


def cordons_seen(state: LeaderState, nodes: set[str], now: float) -> None:
    state.cordoned = nodes
    for pod in list(state.pods.values()):
        if pod.observed.node in nodes:
            review(state, pod, now)


def cpu_seen(state: LeaderState, pod: PodState, cores: float, now: float) -> None:
    """The runtime's use against its own limit. Without a limit a pod is never too busy."""
    cpu_saturated = 0 < pod.observed.cpu_limit * CPU_THRESHOLD < cores
    if cpu_saturated != pod.cpu_saturated:
        pod.cpu_saturated = cpu_saturated
        _refile(state, pod, now)
