"""The idle pods of one Environment, and the functions that wait for one."""

import math
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.core.demand import Need, Shortfall
from controller.core.errors import Blocked
from controller.core.function_state import FunctionState
from controller.core.pod_state import Phase, PodState
from controller.core.rollout import Rollout, Stage
from controller.core.sizing import Bursts, Demand, Size
from controller.records import Environment, Key, Obstacle, Package


class Request(NamedTuple):
    """What a pool asks for of the pods that its namespace may have."""

    pods: int = 0
    for_callers: bool = False
    for_background: bool = False


@dataclass(eq=False, slots=True)
class Pool:
    key: Key
    environment: Environment | None = None
    template_hash: str = ""  # only its pods are held
    members: set[PodState] = field(default_factory=set)  # in a ReplicaSet as far as we know, and the spares
    ready: OrderedDict[PodState, None] = field(default_factory=OrderedDict)  # can be loaded, oldest first
    # The functions that lack pods, each with how many. They get one per turn.
    queues: dict[Need, OrderedDict[FunctionState, int]] = field(
        default_factory=lambda: {need: OrderedDict() for need in Need}
    )
    background_at: float = 0  # when its last background load began
    rollout: Rollout = field(default_factory=Rollout)
    # The latest version of the Environment from which a pod has become ready.
    proven: Environment | None = None

    size: Size | None = None  # the stock of idle pods for callers
    waited_at: float = -math.inf  # when a caller was last seen waiting for one
    surge: int = 0  # pods on top of those, for loads that nobody waits for
    refilling: int = 0  # the part of the surge that stands in for pods that callers have taken
    asked: Request = field(default_factory=Request)
    limited: Obstacle | None = None  # the operator's limit that has cut its stock
    demand: Demand = field(default_factory=Demand)
    bursts: Bursts = field(default_factory=Bursts)
    known_since: float = 0  # to this leader
    refill: float = 2.0  # seconds from a pod's creation until it is handed out, averaged

    ignored: tuple[str, ...] = ()  # a message for each setting of its Environment that is ignored
    obstacle: Obstacle | None = None
    refusal: Blocked | None = None  # set while waiting would be pointless
    empty_since: float | None = None  # when it was first seen with no pods and no reported cause
    replace_at: float = 0  # when more pods with a stale stamp may be replaced
    replace_backoff: float = 0

    @property
    def stock(self) -> int:
        return self.size.pods if self.size else 0

    @property
    def wanted(self) -> int:
        return self.stock + self.surge

    @property
    def waiting(self) -> int:
        return sum(len(function.waiters) for function in list(self.queues[Need.CALLERS]))

    @property
    def shared(self) -> bool:
        working = self.proven or self.environment
        return working is not None and working.shared

    @property
    def has_shared_pod(self) -> bool:
        return self.shared and any(pod.shared and pod.active for pod in self.members)

    @property
    def steady(self) -> bool:
        return self.rollout.stage is Stage.STEADY

    @property
    def has_pod_for_background(self) -> bool:
        """An up-to-date one, beyond the stock. A shared pod is not used up by a load."""
        beyond_stock = self.shared or (self.size is not None and len(self.ready) > self.stock)
        return beyond_stock and any(not pod.outdated for pod in self.ready)

    def enqueue(self, function: FunctionState, shortfall: Shortfall | None) -> bool:
        """Notes what a function lacks, without costing it its turn. True if that has changed."""
        changed = False
        for need, queue in self.queues.items():
            if shortfall and need is shortfall.need:
                changed |= queue.get(function) != shortfall.pods
                queue[function] = shortfall.pods
            else:
                changed |= queue.pop(function, None) is not None
        return changed

    def made_for(self, pod: PodState) -> Environment | None:
        """The edit of the Environment that says how to load the pod, if one does."""
        current, observed = self.environment, pod.observed
        if current is None or observed.environment_uid != current.uid:
            return None
        for environment in (current, pod.environment, self.proven):
            if environment and environment.runtime_hash == observed.runtime_hash:
                return environment
        # An edit from before our term. It is loaded as the current one is, if that is safe in any pod.
        return None if current.error or current.shared else current

    def usable(self, pod: PodState) -> bool:
        return pod.observed.ready and bool(pod.observed.stamp) and self.made_for(pod) is not None

    def may_hold(self, pod: PodState) -> bool:
        current = pod.observed.template_hash == self.template_hash and self.steady
        return self.usable(pod) and (current or pod.spare)

    def set_environment(self, environment: Environment | None) -> None:
        self.environment, self.refusal = environment, None
        same = environment and self.proven and self.proven.uid == environment.uid
        self.prove(self.proven if same else None)

    def prove(self, environment: Environment | None) -> None:
        self.proven = environment
        for pod in list(self.members):
            self.index(pod)

    def index(self, pod: PodState) -> None:
        """Called by way of the pod's `on_change`."""
        in_replica_set = not pod.observed.claimed and pod.phase is not Phase.GONE
        if in_replica_set or (pod.spare and pod.phase not in (Phase.SPECIALIZED, Phase.DRAINING, Phase.GONE)):
            self.members.add(pod)
        else:
            self.members.discard(pod)
        fits = pod.environment and (pod.shared or pod.environment.shared) == self.shared and self.usable(pod)
        if pod.phase in (Phase.HELD, Phase.SHARED) and fits:
            self.ready[pod] = None
        else:
            self.ready.pop(pod, None)


def best_pod(pods: Iterable[PodState], package: Package) -> PodState:
    """An up-to-date one: with that Package staged, or else with the least to lose. Then the oldest."""
    return min(pods, key=lambda pod: (bool(pod.outdated), pod.staged != package.digest, bool(pod.staged)))
