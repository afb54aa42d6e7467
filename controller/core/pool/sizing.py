"""How many idle pods a pool should have: a stock for callers, and a surge for background loads."""

from itertools import islice

from controller.core.pool import ceilings, forecast
from controller.core.pool.forecast import Size
from controller.core.pool.state import Need, Pool
from controller.records.fission import MAX_POOL_SIZE

DEFAULT_MAX_SIZE = 100  # where only a minimum size is given
LINGER = 30.0  # a pod that was started for a caller who has left stays for that caller's next try
SURGE_SECONDS = 2  # a pool starts pods for so many seconds of background loads, about one refill time


def bounds(pool: Pool) -> tuple[int, int] | None:
    """None unless the pool sizes itself. Each of the Environment's bounds beats the defaults."""
    environment, settings = pool.environment, pool.settings
    if environment is None or environment.shared:
        return None
    low, high = environment.min_size, environment.max_size
    if low is None and high is None and not settings.max_size:
        return None
    if high is None:
        high = max(settings.max_size or DEFAULT_MAX_SIZE, low or 0)
    return min(settings.min_size, high) if low is None else low, high


def resize(pool: Pool, replicas: int | None, now: float) -> None:
    """`replicas` is what an earlier leader chose, which is where a self-sizing pool carries on from."""
    assert pool.environment
    fixed, limits = 1 if pool.environment.shared else pool.environment.poolsize, bounds(pool)
    waiting = min(sum(pool.queues[Need.CALLERS].values()), MAX_POOL_SIZE)
    if waiting:
        pool.waited_at = now
    if not (limits[1] if limits else fixed):  # it keeps no idle pod, and starts one for each caller
        started = sum(pod.first_seen <= pool.waited_at > now - LINGER for pod in pool.idle)
        pool.size = Size(max(waiting, min(started, pool.stock)), now)
    elif limits:
        size = pool.size or Size(fixed if replicas is None else replicas, now)
        pool.size = forecast.resize(size, *limits, pool.demand, waiting, pool.refill, now)
    else:
        pool.size = Size(fixed, now)
    _resize_surge(pool, now)
    ceilings.apply(pool)


def _resize_surge(pool: Pool, now: float) -> None:
    """A background load takes only a pod beyond the stock. While callers draw on the stock, the surge must
    also make up for the pods that are being refilled, or there would never be one."""
    assert pool.environment
    most = 0 if pool.environment.shared else min(SURGE_SECONDS * pool.settings.refresh_rate, MAX_POOL_SIZE)
    queues = (islice(queue.values(), most) for need, queue in pool.queues.items() if need is not Need.CALLERS)
    loads = min(sum(map(sum, queues)), most)
    taken = min(round(pool.demand.rate(now) * pool.refill), pool.stock)
    refilling = taken + 1 if taken else 0  # callers do not come evenly
    pool.refilling = max(pool.refilling, refilling) if loads else 0  # it only grows, so as not to flap
    # Until Kubernetes notices a silent node, it puts the replacement of each pod that we delete there again.
    pool.standing_in = min(len(pool.out_of_reach), 2 * (pool.stock + loads))
    pool.surge = loads + pool.refilling + pool.standing_in
