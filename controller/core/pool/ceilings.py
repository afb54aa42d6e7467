"""The operator's limits on the size of a pool, and on the pods of a namespace."""

from dataclasses import replace

from controller.causes import Cause
from controller.core.pool.state import Need, Pool, Request
from controller.problem import Owner, Problem


def apply(pool: Pool) -> None:
    """Cuts the pool's stock and surge to what it may have, and notes which limit did so."""
    assert pool.size
    settings, wanted, previous = pool.settings, pool.wanted, pool.asked
    allowed = min(wanted, settings.pool_size_limit or wanted)
    pool.asked = Request(allowed, bool(pool.queues[Need.CALLERS]), bool(pool.surge))
    why = f"--pool-size-limit is {settings.pool_size_limit}"
    if settings.namespace_pod_limit and not pool.has_shared_pod:  # which counts as loaded
        if pool.asked != previous:
            pool.touch_neighbours()
        if (share := _share_of_namespace(pool)) < allowed:
            allowed, why = share, f"--namespace-pod-limit is {settings.namespace_pod_limit}"
    message = f"the pool is kept at {allowed} idle pods, and not {pool.stock}: the operator's {why}"
    pool.limited = (
        Problem(Cause.POD_LIMIT, message, Owner.POOL, lasting=False) if allowed < pool.stock else None
    )
    if allowed < wanted:  # one pod stays for background loads, or no change would ever be rolled out
        pool.standing_in = 0
        pool.surge = min(pool.surge, max(allowed - pool.stock, 1), allowed)
        pool.size = replace(pool.size, pods=min(pool.stock, allowed - pool.surge))


def _share_of_namespace(pool: Pool) -> int:
    """What the loaded pods leave is dealt out evenly. The odd ones go to pools that callers wait for."""
    pools = [other for other in pool.namespace.pools.values() if not other.has_shared_pod]
    room = pool.settings.namespace_pod_limit - pool.namespace.taken
    if room <= 0:  # but for the one pod of a replacement
        replacing = [other for other in pools if any(other.queues[need] for need in Need if need.replaces)]
        return int(room == 0 and pool in replacing[:1])
    pools.sort(key=lambda other: (not other.asked.for_callers, not other.asked.for_background, other.key))
    share = 0
    for turn in range(min(pool.asked.pods, room)):
        for other in pools:
            if turn < other.asked.pods and room:
                room -= 1
                share += other is pool
    return share
