"""The next step in bringing a pool's Deployment to the wanted template and size.

A ReplicaSet deletes the pods that it has chosen even if they are claimed a moment later. So any write that
makes it delete pods goes through these stages, and no new pod is held until the pool is steady again:

    STEADY ──▶ WITHDRAWING ◀──▶ SETTLING ──▶ APPLYING ──▶ STEADY
"""

import enum
from dataclasses import dataclass

from controller.records import Deployment

SETTLE = 0.25  # seconds for the ReplicaSet controller's own cache to show what ours does


class Stage(enum.Enum):
    STEADY = "steady"
    WITHDRAWING = "withdrawing"  # we mark the pods that may go, and take those that matter out of the set
    SETTLING = "settling"  # the API server shows all of that
    APPLYING = "applying"  # the Deployment is written, and Kubernetes is acting on it


class Action(enum.Enum):
    CREATE = "create"
    WITHDRAW = "withdraw"
    WAIT = "wait"
    REWRITE = "rewrite"
    SCALE = "scale"
    MAINTAIN = "maintain"  # the Deployment is as wanted


@dataclass(frozen=True, slots=True)
class Rollout:
    stage: Stage = Stage.STEADY
    settled_at: float = 0


@dataclass(frozen=True, slots=True)
class Wanted:
    template_hash: str
    replicas: int
    shape: str  # of the Deployment as we last wrote it, to notice another's edit


@dataclass(frozen=True, slots=True)
class Step:
    rollout: Rollout
    action: Action
    again_in: float | None = None  # seconds, where no event is sure to come


def next_step(
    rollout: Rollout, wanted: Wanted, current: Deployment | None, cleared: bool, now: float
) -> Step:
    """`cleared` says that the ReplicaSet has no pod left that matters and that it might delete."""
    if current is None:
        return Step(rollout, Action.CREATE)
    rolls = current.template_hash != wanted.template_hash
    if rolls or wanted.replicas < current.replicas:
        if not cleared:
            return Step(Rollout(Stage.WITHDRAWING), Action.WITHDRAW, SETTLE)
        if rollout.stage is not Stage.SETTLING:
            rollout = Rollout(Stage.SETTLING, now + SETTLE)
        if now < rollout.settled_at:
            return Step(rollout, Action.WAIT, rollout.settled_at - now)

    if rollout.stage is not Stage.STEADY:
        rollout = Rollout(Stage.APPLYING)
    if rolls or current.shape != wanted.shape:
        return Step(rollout, Action.REWRITE, 0)
    if wanted.replicas != current.replicas:
        return Step(rollout, Action.SCALE)
    return Step(Rollout() if current.observed else rollout, Action.MAINTAIN)
