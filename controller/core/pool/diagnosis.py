"""What keeps a pool from getting its pods."""

from collections.abc import Iterable
from dataclasses import replace

from controller.causes import Cause
from controller.core.pod.state import Phase, PodState
from controller.core.pool.state import Pool
from controller.problem import Owner, Problem

STALL = 10.0

_UNADMITTED = Problem(
    Cause.ADMISSION, "pods are being created without passing warmpool's webhook", Owner.POOL, lasting=False
)
_STUCK = Problem(Cause.CONTAINER, "its new pods do not become ready", Owner.POOL, lasting=False)


def problem(pool: Pool, refused: Problem | None) -> Problem | None:
    """`refused` is the API server's word on its Deployment or its pods."""
    coming = [pod for pod in pool.members if pod.phase is Phase.NEW and not pool.is_old(pod)]
    troubles = [pod.observed.problem or pod.holding.problem for pod in coming]
    if not (found := refused or next(filter(None, troubles), None)):
        if any(not pod.observed.stamp for pod in coming):
            return _UNADMITTED
        return _STUCK if pool.stuck_pods and pool.surge else None
    hopeless = (
        found.cause is Cause.INVALID_ENVIRONMENT
        or (found.cause in (Cause.IMAGE_PULL, Cause.MESH) and all(troubles))
        or (found.lasting and not coming)
    )
    return replace(found, lasting=hopeless and not pool.ready)


def suspiciously_short(pool: Pool, pods: Iterable[PodState], now: float) -> bool:
    """Whether it has long lacked pods and got none, and nobody has said why. Its ReplicaSet is then stuck,
    or just slow."""
    own = [pod for pod in pool.members if not pod.observed.claimed]
    if len(own) >= pool.wanted or pool.problem:
        pool.short_since = None
    elif pool.short_since is None or any(pod.first_seen > pool.short_since for pod in own):
        pool.short_since = now
    elif now - pool.short_since >= STALL:
        live = (pod.observed for pod in pods if pod.phase is not Phase.GONE)
        return not any(pod.owned and pod.claimed and pod.environment == pool.key for pod in live)
    return False
