"""News of a pod: from the watch, from its fetcher, and from our own writes."""

from controller.causes import RetireReason
from controller.core.events import node as node_events
from controller.core.function import evidence, probation
from controller.core.pod.holding import FenceReply
from controller.core.pod.leases import Leases
from controller.core.pod.occupancy import Shared
from controller.core.pod.specialization import Specialization, State
from controller.core.pod.state import Phase, PodState, RefusedResize
from controller.core.revision import Verdict
from controller.core.state import LeaderState
from controller.problem import Owner
from controller.records import Pod, SocketEvent
from controller.records.failure import Exit

CPU_THRESHOLD = 0.85
SOCKET_DELAY = 0.25  # lets a batch of Events that is out of order arrive whole
RETRY_RESIZE = 60.0  # a quota may have room by then


def seen(state: LeaderState, now: float, observed: Pod) -> None:
    pod = state.pods.get(observed.uid) or _add(state, observed, now)
    moved = bool(pod.holding.host) and observed.ip != pod.observed.ip
    restarted = (pod.sole or pod.shared) and observed.restarts != pod.occupancy.restarts
    if observed.node != pod.observed.node:
        state.node(pod.observed.node).pods.pop(pod, None)
    pod.observe(observed, state.term, now)
    if observed.stranded:
        node_events.abandon_loads(state, now, pod)
    if observed.terminating:
        lost(state, now, pod)
    elif observed.finished or moved or restarted:
        by_node = observed.finished or moved or observed.disrupted
        _runtime_ended(state, pod, by_node or bool(observed.last_exit and observed.last_exit.by_node), now)
    elif pod.active and pod.holding.term and observed.term != pod.holding.term:
        distrusted(state, now, pod, 0)


def _add(state: LeaderState, observed: Pod, now: float) -> PodState:
    pod = state.pods[observed.uid] = PodState(observed, state.agenda, now, seen_starting=not observed.ready)
    node = state.node(observed.node)
    if node.observed.taints and node.observed.ready and not (observed.ready or observed.claimed):
        node.born_leaving.add(pod)  # no scheduler has put it there, so its replacement would come there too
    return pod


def _runtime_ended(state: LeaderState, pod: PodState, by_node: bool, now: float) -> None:
    if pod.failure and pod.failure.exit_code is not None:
        return  # the kubelet goes on restarting it
    culprit = None if by_node else _culprit(pod, now)
    for function, item in state.functions_in(pod):
        if item is not culprit:
            evidence.lost_innocently(function, item, Owner.NODE if by_node else Owner.POD, now)
        item.leases, function.lost_pod_at = Leases(), now  # their calls have died with it
    if culprit and (blamed := state.functions.get(culprit.function.uid)) and not blamed.removed:
        ended = pod.observed.last_exit or Exit(now, 0, "")
        state.effects.failed(blamed, evidence.crashed(blamed, culprit, ended, now))
    pod.bury(RetireReason.FINISHED if pod.observed.finished else RetireReason.RESTARTED, state.settings, now)


def _culprit(pod: PodState, now: float) -> Specialization | None:
    """In a shared pod, the function that was loading or else being called, if there is only one, or only
    one that is unproven."""
    if not isinstance(shared := pod.occupancy, Shared):
        return pod.sole
    loading = [item for item in pod.specializations if item.state is State.LOADING]
    if shared.failed_load and now < shared.failed_at + probation.KUBELETS_LAG:
        loading.append(shared.failed_load)
    suspects = loading or [
        item for item in pod.specializations if item.leases or now < item.last_used + probation.KUBELETS_LAG
    ]
    suspects = [item for item in suspects if item.revision.verdict is not Verdict.PROVEN] or suspects
    return suspects[0] if len({item.function.uid for item in suspects}) == 1 and pod.active else None


def lost(state: LeaderState, now: float, pod: PodState) -> None:
    """The pod is being deleted, by us or by anyone else."""
    if pod.phase is not Phase.GONE:
        unexpected = pod.active
        pod.bury(RetireReason.DELETED, state.settings, now)
        for function, item in state.functions_in(pod):
            if unexpected:
                function.unsettled_at = function.lost_pod_at = now
            function.forget(item)
        pod.lose()


def removed(state: LeaderState, now: float, uid: str) -> None:
    """The watch will not mention this pod again, so it is safe to forget that it was used."""
    if pod := state.pods.pop(uid, None):
        lost(state, now, pod)


def retire(state: LeaderState, now: float, pod: PodState, reason: RetireReason) -> None:
    pod.drain(reason, state.settings, now)


def fence_answered(state: LeaderState, now: float, pod: PodState, reply: FenceReply) -> None:
    pod.holding.answered(reply)
    if pod.phase is Phase.INHERITED and reply is FenceReply.UNUSED:
        pod.clear()
    pod.touch()


def fence_unanswered(state: LeaderState, now: float, pod: PodState, why: str) -> None:
    pod.holding.unanswered(why, now)
    pod.touch()


def held(state: LeaderState, now: float, pod: PodState, host: str) -> None:
    """Our hold has landed, and the pod can be reached at `host`."""
    observed = pod.observed
    unfenced = observed.builtin_fetcher and (pod.holding.fence is None or pod.taken_by_another)
    if pod.phase not in (Phase.NEW, Phase.REJOINING) or observed.term != state.term or unfenced:
        return
    pool = state.pool(observed.environment)
    pod.hold(host, pool.made_for(pod))
    is_current = pool.environment and pool.environment.runtime_hash == observed.runtime_hash
    if is_current and pool.working is not pod.environment:
        pool.working = pod.environment
        pool.touch_members()
    if pod.seen_starting:  # capped, since an outage says nothing about the next refill
        pool.stuck_pods = 0
        pool.refill += (min(now - pod.first_seen, 4 * pool.refill + 1) - pool.refill) / 4


def distrusted(state: LeaderState, now: float, pod: PodState, timeout: int) -> None:
    """It may be answering a call that we know nothing of. `timeout` is the longest in its Environment."""
    pod.work.longest_timeout = max(timeout, pod.work.longest_timeout, pod.observed.longest_timeout)
    pod.distrust(now + pod.work.longest_timeout)
    pod.drain(RetireReason.FENCED, state.settings, now)


def socket_event(state: LeaderState, now: float, pod: PodState, event: SocketEvent) -> None:
    """Only the latest time of each kind is kept, so order and repeats do not matter."""
    observed, work = pod.observed, pod.work
    ours = event.pod_uid == observed.uid or (not event.pod_uid and event.at >= observed.created * 1e9)
    if ours and not pod.idle and event.reason in (event.OPENED, event.CLOSED):
        if event.reason == event.OPENED:
            work.socket_opened = max(work.socket_opened, event.at)
        else:
            work.socket_closed = max(work.socket_closed, event.at)
        pod.touch(functions_too=bool(pod.outdated), write_after=now + SOCKET_DELAY)


def census_taken(state: LeaderState, now: float, pod: PodState, calls: int) -> None:
    """By its fetcher. No more than these can be an earlier leader's."""
    for function, item in state.functions_in(pod):
        if item.leases.inherited and not item.function.streaming:  # whose calls it does not see
            item.leases.inherited, item.leases.counted = min(calls, item.leases.inherited), True
            function.index(item)
            function.touch()
            pod.touch()


def missed(state: LeaderState, now: float, pod: PodState) -> None:
    pod.holding.missing = True
    pod.touch(functions_too=True)


def cpu_seen(state: LeaderState, now: float, pod: PodState, cores: float) -> None:
    """The runtime's use against its own limit. Without a limit a pod is never too busy."""
    saturated = 0 < pod.observed.resources.cpu_limit / 1000 * CPU_THRESHOLD < cores
    if saturated != pod.work.cpu_saturated:
        pod.work.cpu_saturated = saturated
        pod.touch(functions_too=True)


def resized(state: LeaderState, now: float, pod: PodState, refusal: str) -> None:
    pod.refused_resize = RefusedResize(refusal, now + RETRY_RESIZE) if refusal else None
    pod.touch(functions_too=True)
