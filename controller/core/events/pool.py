"""What a pool's reconciliation has found, or is about to do."""

from controller.core import dispatch
from controller.core.pool import diagnosis, sizing, surplus
from controller.core.pool.state import Need, Pool
from controller.core.pool.update import Update
from controller.core.state import LeaderState
from controller.problem import Problem


def lease_renewed(state: LeaderState, now: float, pool: Pool) -> None:
    """Calls may have come while it had lapsed."""
    dispatch.urgent_loads(state, pool, now)


def resize(state: LeaderState, now: float, pool: Pool, replicas: int | None) -> int:
    sizing.resize(pool, replicas, now)
    return pool.wanted


def template_built(state: LeaderState, now: float, pool: Pool, template_hash: str) -> None:
    if pool.template_hash != template_hash:
        pool.template_hash = template_hash
        pool.touch_members()


def update_advanced(state: LeaderState, now: float, pool: Pool, update: Update) -> None:
    was_steady, pool.update = pool.steady, update
    if pool.steady and not was_steady:
        pool.touch_members()  # they can be held again


def withdraw(state: LeaderState, now: float, pool: Pool) -> None:
    surplus.withdraw(pool)


def shut_down(state: LeaderState, now: float, pool: Pool) -> None:
    """It is to have no idle pod, and its shared pod must leave the ReplicaSet."""
    pool.size, pool.surge, pool.template_hash = None, 0, ""
    surplus.withdraw(pool)


def remove_surplus(state: LeaderState, now: float, pool: Pool) -> None:
    surplus.remove(pool, now)


def replace_stale(state: LeaderState, now: float, pool: Pool, stamp: str) -> bool:
    return surplus.replace_stale(pool, stamp, now)


def diagnose(state: LeaderState, now: float, pool: Pool, refused: Problem | None) -> None:
    """Callers are told at once of what waiting will not cure."""
    pool.problem = diagnosis.problem(pool, refused)
    if pool.problem and pool.problem.lasting:
        state.agenda.mark(*(state.functions[uid] for uid in pool.queues[Need.CALLERS]))


def namespace_found(state: LeaderState, now: float, namespace: str, uid: str) -> None:
    """It becomes the owner of the pods that leave their ReplicaSet."""
    if state.namespace_uids.get(namespace) != uid:
        state.namespace_uids[namespace] = uid
        for pod in state.pods.values():
            if pod.observed.key.namespace == namespace and not pod.observed.owned_by_namespace:
                pod.touch()
