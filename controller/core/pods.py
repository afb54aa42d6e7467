"""News about pods: from the watch, from their fetchers, and from their nodes."""

from collections.abc import Mapping

from controller.core import changes
from controller.core.fleet import Fleet
from controller.core.slot import Phase, Slot, State
from controller.records import Function, Pod, SocketEvent
from controller.records.fission import DEFAULT_FUNCTION_TIMEOUT

CPU_THRESHOLD = 0.85
SOCKET_DELAY = 0.25  # lets a batch of Events that is out of order arrive whole


def seen(fleet: Fleet, pod: Pod, now: float) -> Slot:
    slot = fleet.slots.get(pod.uid)
    if slot is None:
        slot = fleet.slots[pod.uid] = Slot(pod, seen=now, new_born=not pod.ready)
        slot.pinned = pod.node in fleet.cordoned and not (pod.ready or pod.claimed)
    previous, slot.pod = slot.pod, pod
    slot.socket_opened = max(slot.socket_opened, pod.websocket)
    if pod.ready:
        slot.unready_since = None
    elif slot.unready_since is None:
        slot.unready_since = now

    if pod.terminating:
        lost(fleet, slot, now)
    elif pod.finished:
        fleet.drain(slot, "finished", now, dead=True)
    elif slot.host and pod.ip != previous.ip:
        fleet.drain(slot, "restarted", now, dead=True)
    elif slot.active and slot.term and pod.term != slot.term:
        slot.used = True  # someone else has had a hand in it
        fleet.drain(slot, "fenced", now)
    else:
        review(fleet, slot, now)
    if slot.phase is not Phase.GONE:
        _refile(fleet, slot, now)
        fleet.effects.pod_changed(slot)
    return slot


def review(fleet: Fleet, slot: Slot, now: float) -> None:
    """Drains a pod that can no longer be trusted with calls."""
    pod = slot.pod
    if any(instance.record.restarts != pod.restarts for instance in slot.instances):
        if slot.active or slot.drain_deadline:
            fleet.drain(slot, "restarted", now, dead=True)
    elif not slot.active or (not slot.term and (pod.term or pod.loaded)):
        pass  # another term's pod is adopted or fenced first
    elif pod.node in fleet.cordoned and not (pod.tolerates_cordon or slot.pinned):
        fleet.drain(slot, "cordoned", now)
    elif slot.socket_closed > slot.socket_opened and not slot.shared:
        fleet.drain(slot, "inactive", now)


def _refile(fleet: Fleet, slot: Slot, now: float) -> None:
    for instance in list(slot.instances):
        if instance.state is State.SERVING:
            lender = fleet.lenders[instance.function.uid]
            lender.refile(instance)
            fleet.serve(lender, now)
    pool = fleet.pool(slot.pod.environment)
    if slot in pool.members or not slot.pod.claimed or pool.environment is None:
        fleet.effects.pool_changed(pool)
    pool.refile(slot)
    fleet.dispatch(pool, now)


def lost(fleet: Fleet, slot: Slot, now: float) -> None:
    """The pod is being deleted, by us or by anyone else."""
    if slot.phase is Phase.GONE:
        return
    fleet.drain(slot, "deleted", now, dead=True)
    slot.phase = Phase.GONE
    for instance in list(slot.instances):
        fleet.forget(instance)
    if (pool := fleet.pools.get(slot.pod.environment)) and slot in pool.members:
        pool.refile(slot)
        fleet.effects.pool_changed(pool)


def removed(fleet: Fleet, uid: str, now: float) -> None:
    """The watch will not mention this pod again, so it is safe to forget that it was taken."""
    if slot := fleet.slots.pop(uid, None):
        lost(fleet, slot, now)


def held(fleet: Fleet, slot: Slot, host: str, now: float) -> None:
    """Our hold has landed, and the pod can be reached at `host`."""
    if slot.phase is not Phase.NEW or slot.pod.term != fleet.term:
        return
    slot.phase, slot.host, slot.term = Phase.HELD, host, fleet.term
    pool = fleet.pool(slot.pod.environment)
    if pool.matches(slot):
        pool.proven = slot.pod.runtime
    if slot.new_born:  # capped, since an outage says nothing about the next refill
        pool.refill += (min(now - slot.seen, 4 * pool.refill + 1) - pool.refill) / 4
    review(fleet, slot, now)
    _refile(fleet, slot, now)
    fleet.effects.pod_changed(slot)


def adopt(fleet: Fleet, slot: Slot, functions: Mapping[str, Function], now: float) -> None:
    """Takes over a pod that an earlier leader recorded as loaded. `functions` holds, by UID, those of
    its functions that still exist."""
    if slot.phase is not Phase.NEW or slot.used or not slot.pod.loaded:
        return
    pod = slot.pod
    slot.used, slot.shared = True, pod.loaded[0].shared
    slot.spare = slot.shared and pod.claimed
    if not slot.shared:  # a shared pod is held anew, since we shall load more into it
        slot.phase, slot.term, slot.host = Phase.TAKEN, pod.term, pod.ip
    # The leases that the earlier leader granted died with it.
    slot.keep_until = now + max((f.timeout for f in functions.values()), default=DEFAULT_FUNCTION_TIMEOUT)
    unfit = []
    for record in pod.loaded:
        if function := functions.get(record.uid):
            lender = changes.function_seen(fleet, function, now)
            fits = function.generation == record.generation and not function.once_only and fleet.room(lender)
            fits = fits and len(lender.serving) + len(lender.loading) < function.concurrency
            instance = fleet.install(slot, lender, record, now)
            lender.set_state(instance, State.SERVING if fits else State.RETIRED)
            if fits:
                changes.check_revision(fleet, lender, instance)
            else:
                unfit.append(instance)
    moved = any(_moved(record.address, pod) for record in pod.loaded)
    if moved or any(record.restarts != pod.restarts for record in pod.loaded):
        fleet.drain(slot, "restarted", now, dead=True)
    elif not slot.instances:
        fleet.drain(slot, "function-removed", now)
    fleet.retire(unfit, "function-changed", now)
    review(fleet, slot, now)
    _refile(fleet, slot, now)
    fleet.effects.pod_changed(slot)


def _moved(address: str, pod: Pod) -> bool:
    """A pod's own Service is named after its UID, and follows it."""
    return address.rpartition(":")[0].strip("[]") != pod.ip and pod.uid not in address


def fenced(fleet: Fleet, slot: Slot, timeout: float, now: float) -> None:
    """The pod's history is unknown: it may be answering a call, for `timeout` at most."""
    slot.used, slot.keep_until = True, now + timeout
    fleet.drain(slot, "fenced", now)


def socket_event(fleet: Fleet, slot: Slot, event: SocketEvent) -> None:
    """Only the latest time of each kind is kept, so order and repeats do not matter."""
    ours = event.pod_uid == slot.pod.uid or (not event.pod_uid and event.at >= slot.pod.created * 1e9)
    if not ours or (slot.idle and slot.pod.term in ("", fleet.term)):
        return
    if event.reason == event.OPENED:
        slot.socket_opened = max(slot.socket_opened, event.at)
    elif event.reason == event.CLOSED:
        slot.socket_closed = max(slot.socket_closed, event.at)
    fleet.effects.pod_changed(slot, SOCKET_DELAY)


def cordons_seen(fleet: Fleet, nodes: set[str], now: float) -> None:
    fleet.cordoned = nodes
    for slot in list(fleet.slots.values()):
        if slot.pod.node in nodes:
            review(fleet, slot, now)


def cpu_seen(fleet: Fleet, slot: Slot, cores: float, now: float) -> None:
    """The runtime's use against its own limit. Without a limit a pod is never too busy."""
    hot = 0 < slot.pod.cpu_limit * CPU_THRESHOLD < cores
    if hot != slot.hot:
        slot.hot = hot
        _refile(fleet, slot, now)
