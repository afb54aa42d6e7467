"""The next step in bringing a pool's Deployment to the wanted template and size.

A ReplicaSet deletes the pods that it has chosen even if they are claimed a moment later. So any write that
makes it delete pods goes through these stages, and no new pod is held until the pool is steady again:

    STEADY ──▶ WITHDRAWING ◀──▶ CLEARED ──▶ APPLYING ──▶ STEADY

The previous leader may have just made such a write, so a Deployment that we find begins as INHERITED.
"""

import enum
from dataclasses import dataclass

from controller.records import Deployment, ReplicaSets

CACHE_LAG = 0.25  # seconds for the ReplicaSet controller's own cache to show what ours does
# A ReplicaSet that has missed an event deletes nothing for five minutes, so we wait only this long.
# Then the pool serves again, and we delete the surplus pods ourselves.
DELETION_PATIENCE = 15.0


class Stage(enum.Enum):
    STEADY = "steady"
    WITHDRAWING = "withdrawing"  # we mark the pods that may go, and take those that matter out of the set
    CLEARED = "cleared"  # the API server shows all of that
    APPLYING = "applying"  # the Deployment is written, and Kubernetes is acting on it
    INHERITED = "inherited"  # it is either steady or applying, and its ReplicaSets will tell which


class Action(enum.Enum):
    CREATE = "create"
    WITHDRAW = "withdraw"
    WAIT = "wait"
    REWRITE = "rewrite"
    SCALE = "scale"
    AWAIT_DELETIONS = "await deletions"  # the Deployment is as wanted, and Kubernetes may yet delete pods
    MAINTAIN = "maintain"  # Kubernetes has done its part


@dataclass(frozen=True, slots=True)
class Update:
    stage: Stage = Stage.STEADY
    write_at: float = 0
    deleting_since: float | None = None


@dataclass(frozen=True, slots=True)
class Wanted:
    template_hash: str
    replicas: int
    shape: str  # of the Deployment as we last wrote it, to notice another's edit


@dataclass(frozen=True, slots=True)
class Step:
    update: Update
    action: Action
    again_in: float | None = None  # seconds, where no event is sure to come


def needs_replica_sets(update: Update, current: Deployment) -> bool:
    """Under Kubernetes' rate limit one turn of a ReplicaSet takes seconds, and its Deployment's status is
    meanwhile that of the turn before. So only the ReplicaSets can say that their deletions are over."""
    return update.stage is Stage.INHERITED or (update.stage is Stage.APPLYING and current.trimmed)


def next_step(
    update: Update,
    wanted: Wanted,
    current: Deployment | None,
    replica_sets: ReplicaSets | None,
    cleared: bool,
    now: float,
) -> Step:
    """`cleared` says that the ReplicaSet has no pod left that matters and that it might delete."""
    if current is None:
        return Step(update, Action.CREATE)
    if update.stage is Stage.INHERITED:
        quiet = replica_sets and replica_sets.caught_up and replica_sets.replicas <= current.replicas
        update = Update(Stage.STEADY if quiet else Stage.APPLYING)

    rolls = current.template_hash != wanted.template_hash
    if rolls or wanted.replicas < current.replicas:
        if not cleared:
            return Step(Update(Stage.WITHDRAWING), Action.WITHDRAW, CACHE_LAG)
        if update.stage is not Stage.CLEARED:
            update = Update(Stage.CLEARED, now + CACHE_LAG)
        if now < update.write_at:
            return Step(update, Action.WAIT, update.write_at - now)

    if update.stage in (Stage.WITHDRAWING, Stage.CLEARED):
        update = Update(Stage.APPLYING)
    if rolls or current.shape != wanted.shape:
        return Step(update, Action.REWRITE, 0)
    if wanted.replicas != current.replicas:
        return Step(update, Action.SCALE)
    return _await_deletions(update, current, replica_sets, now)


def _await_deletions(
    update: Update, current: Deployment, replica_sets: ReplicaSets | None, now: float
) -> Step:
    if not current.seen:
        return Step(update, Action.AWAIT_DELETIONS)
    if current.trimmed and (update.stage is Stage.STEADY or (replica_sets and replica_sets.caught_up)):
        return Step(Update(), Action.MAINTAIN)
    since = now if update.deleting_since is None else update.deleting_since
    again_in = CACHE_LAG if current.trimmed else 1
    if now - since > DELETION_PATIENCE:
        return Step(Update(deleting_since=since), Action.MAINTAIN, again_in)
    return Step(Update(update.stage, deleting_since=since), Action.AWAIT_DELETIONS, again_in)
