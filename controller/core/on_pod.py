"""Events about pods: from the watch, from their fetchers, and from their nodes."""

from collections.abc import Mapping
from dataclasses import replace

from controller.causes import RetireReason
from controller.core import evidence, on_load, revisions
from controller.core.function_state import FunctionState
from controller.core.pod_state import Phase, PodState, State
from controller.core.state import LeaderState
from controller.records import Pod, SocketEvent
from controller.records.function import DEFAULT_FUNCTION_TIMEOUT
from shared import labels
from shared.sockets import host_port

CPU_THRESHOLD = 0.85


def seen(state: LeaderState, observed: Pod, now: float) -> None:
    pod = state.pods.get(observed.uid) or state.add_pod(observed, now)
    moved = bool(pod.host) and observed.ip != pod.observed.ip
    pod.observe(observed, state.term, now)
    if observed.terminating:
        lost(state, pod, now)
    elif observed.finished:
        on_load.crashed(state, pod, now)
        state.drain(pod, RetireReason.FINISHED, now, dead=True)
    elif moved or _restarted(pod):
        on_load.crashed(state, pod, now)
        state.drain(pod, RetireReason.RESTARTED, now, dead=True)
        if not moved:  # else its node or its sandbox has restarted, which is not the function's doing
            evidence.runtime_ended(state, pod, now)
    elif pod.active and pod.term and observed.term != pod.term:
        pod.distrust()
        state.drain(pod, RetireReason.FENCED, now)
    else:
        review(state, pod, now)
    _put_to_use(state, pod, now)


def _restarted(pod: PodState) -> bool:
    return any(item.record.restarts != pod.observed.restarts for item in pod.specializations)


def review(state: LeaderState, pod: PodState, now: float) -> None:
    """Notes whether the pod is outdated, and drains it if its work is done."""
    if not pod.active or pod.phase is Phase.INHERITED:
        return
    if (reason := _why_outdated(state, pod)) is not pod.outdated:
        pod.set_outdated(reason)
    if reason is RetireReason.CORDONED and pod.phase in (Phase.HELD, Phase.SHARED) and not pod.spare:
        pod.make_spare()  # so that its ReplicaSet makes another elsewhere
    if pod.socket_closed > pod.socket_opened and not pod.shared:
        state.drain(pod, RetireReason.INACTIVE, now)


def _why_outdated(state: LeaderState, pod: PodState) -> RetireReason | None:
    if pod.observed.node in state.cordoned and pod.movable:
        return RetireReason.CORDONED
    pool = state.pool(pod.observed.environment)
    environment = pool.environment
    if environment and not environment.error and environment.runtime_hash != pod.observed.runtime_hash:
        return RetireReason.ENVIRONMENT_CHANGED
    # A shared pod that left its ReplicaSet for a cordon has a replacement, even if the node is uncordoned.
    # One that left for a new template serves on, as every loaded pod does through an upgrade.
    replaced = pod.shared and pod.spare and pod.observed.template_hash == pool.template_hash
    return RetireReason.SURPLUS if replaced else None


def _put_to_use(state: LeaderState, pod: PodState, now: float) -> None:
    """Waiters may have use for a pod that has changed."""
    if pod.phase is not Phase.GONE:
        functions = (state.functions[item.function.uid] for item in pod.specializations)
        # Of a shared pod's thousands, the next sweep is soon enough for those that lack nothing.
        for function in [f for f in functions if not pod.shared or f.waiters or f.outdated]:
            state.reconcile(function, now)
        state.dispatch(state.pool(pod.observed.environment), now)


def lost(state: LeaderState, pod: PodState, now: float) -> None:
    """The pod is being deleted, by us or by anyone else."""
    if pod.phase is not Phase.GONE:
        state.drain(pod, RetireReason.DELETED, now, dead=True)
        held = list(pod.specializations)
        for specialization in held:
            state.functions[specialization.function.uid].forget(specialization)
        pod.lose()
        state.reconcile_functions(held, now)  # its leases no longer count


def removed(state: LeaderState, uid: str, now: float) -> None:
    """The watch will not mention this pod again, so it is safe to forget that it was used."""
    if pod := state.pods.pop(uid, None):
        lost(state, pod, now)


def held(state: LeaderState, pod: PodState, host: str, now: float) -> None:
    """Our hold has landed, and the pod can be reached at `host`."""
    if (
        pod.phase not in (Phase.NEW, Phase.REJOINING)
        or pod.observed.term != state.term
        or pod.taken_by_another
    ):
        return
    pool = state.pool(pod.observed.environment)
    environment = pool.made_for(pod)
    pod.hold(host, environment)
    is_current = pool.environment and pool.environment.runtime_hash == pod.observed.runtime_hash
    if is_current and pool.proven is not environment:
        pool.prove(environment)
    if pod.seen_starting:  # capped, since an outage says nothing about the next refill
        pool.refill += (min(now - pod.first_seen, 4 * pool.refill + 1) - pool.refill) / 4
    review(state, pod, now)
    _put_to_use(state, pod, now)


def adopt(state: LeaderState, pod: PodState, functions: Mapping[str, FunctionState], now: float) -> None:
    """Takes over a pod that an earlier leader recorded as loaded. `functions` holds, by UID, those of its
    functions that we still serve."""
    observed = pod.observed
    if pod.phase is not Phase.INHERITED or not observed.loaded:
        return
    pod.adopt(now + max((item.spec.timeout for item in functions.values()), default=DEFAULT_FUNCTION_TIMEOUT))
    for record in observed.loaded:
        if function := functions.get(record.uid):
            specialization = state.install(pod, function, replace(record, function=function.spec.key), now)
            revisions.carry_over(state, function, specialization, None)
            on_load.start_serving(function, specialization, now)
            specialization.inherit_last_use(now)
            specialization.set_standby(
                bool(function.published and function.spec.headroom and not observed.served)
            )
    if any(_moved(item.address, observed) or item.restarts != observed.restarts for item in observed.loaded):
        state.drain(pod, RetireReason.RESTARTED, now, dead=True)
    elif not pod.specializations:
        state.drain(pod, RetireReason.FUNCTION_REMOVED, now)
    review(state, pod, now)
    for item in [item for item in pod.specializations if item.state is State.SERVING]:
        function = functions[item.function.uid]
        revisions.retire_superseded(state, function, [item], now, all_of_them=function.spec.once_only)
    _put_to_use(state, pod, now)


def _moved(address: str, pod: Pod) -> bool:
    """Whether a recorded address is neither the pod's nor that of its own Service."""
    hosts = pod.ip, f"{pod.service.name}.{pod.service.namespace}"
    return address not in [host_port(host, labels.RUNTIME_PORT) for host in hosts]


def fenced(state: LeaderState, pod: PodState, timeout: float, now: float) -> None:
    """The pod's history is unknown: it may be answering a call, for `timeout` at most."""
    pod.distrust(now + timeout)
    state.drain(pod, RetireReason.FENCED, now)


def socket_event(pod: PodState, event: SocketEvent) -> None:
    observed = pod.observed
    ours = event.pod_uid == observed.uid or (not event.pod_uid and event.at >= observed.created * 1e9)
    if not ours or pod.idle:
        return
    if event.reason == event.OPENED:
        pod.note_websocket(opened=event.at)
    elif event.reason == event.CLOSED:
        pod.note_websocket(closed=event.at)


def cordons_seen(state: LeaderState, nodes: set[str], now: float) -> None:
    changed = nodes ^ state.cordoned.keys()
    state.cordoned = {node: state.cordoned.get(node, now) for node in nodes}
    for pod in [pod for pod in state.pods.values() if pod.observed.node in changed]:
        if pod.observed.node not in nodes:
            pod.unpin()
        review(state, pod, now)
        _put_to_use(state, pod, now)


def cpu_seen(state: LeaderState, pod: PodState, cores: float, now: float) -> None:
    """The runtime's use against its own limit. Without a limit a pod is never too busy."""
    saturated = 0 < pod.observed.resources.cpu_limit / 1000 * CPU_THRESHOLD < cores
    if saturated != pod.cpu_saturated:
        pod.set_cpu_saturated(saturated)
        _put_to_use(state, pod, now)
