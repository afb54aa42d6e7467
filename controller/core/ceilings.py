"""The operator's limits on the size of a pool, and on the pods of a namespace."""

from dataclasses import replace

from controller.causes import Cause
from controller.core.demand import Need
from controller.core.pool import Pool, Request
from controller.core.state import LeaderState
from controller.records import Obstacle


def apply(state: LeaderState, pool: Pool) -> None:
    """Cuts the pool's stock and surge to what it may have, and notes which limit did so."""
    assert pool.size
    settings, wanted, previous = state.settings, pool.wanted, pool.asked
    allowed = min(wanted, settings.pool_size_limit or wanted)
    pool.asked = Request(allowed, bool(pool.queues[Need.CALLERS]), bool(pool.surge))
    why = f"--pool-size-limit is {settings.pool_size_limit}"
    if settings.namespace_pod_limit and not pool.has_shared_pod:  # which counts as loaded
        if pool.asked != previous:
            state.namespace_changed(pool.key.namespace)
        if (share := _share_of_namespace(state, pool)) < allowed:
            allowed, why = share, f"--namespace-pod-limit is {settings.namespace_pod_limit}"
    message = f"the pool is kept at {allowed} idle pods, and not {pool.stock}: the operator's {why}"
    pool.limited = Obstacle(Cause.POD_LIMIT, message) if allowed < pool.stock else None
    if allowed < wanted:  # one pod stays for background loads, or no change would ever be rolled out
        pool.surge = min(pool.surge, max(allowed - pool.stock, 1), allowed)
        pool.size = replace(pool.size, pods=min(pool.stock, allowed - pool.surge))


def _share_of_namespace(state: LeaderState, pool: Pool) -> int:
    """What the loaded pods leave is dealt out evenly. The odd ones go to pools that callers wait for."""
    namespace = pool.key.namespace
    room = max(0, state.settings.namespace_pod_limit - len(state.used_pods.get(namespace, ())))
    pools = [other for other in state.pools_in(namespace) if not other.has_shared_pod]
    pools.sort(key=lambda other: (not other.asked.for_callers, not other.asked.for_background, other.key))
    share = 0
    for turn in range(min(pool.asked.pods, room)):
        for other in pools:
            if turn < other.asked.pods and room:
                room -= 1
                share += other is pool
    return share
