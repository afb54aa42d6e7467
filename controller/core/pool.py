"""The idle pods of one Environment, and the functions that wait for one."""

from collections import OrderedDict
from dataclasses import dataclass, field

from controller.core.errors import Blocked
from controller.core.function_state import FunctionState
from controller.core.pod_state import Phase, PodState
from controller.core.rollout import Rollout, Stage
from controller.core.sizing import Demand, Size
from controller.records import Environment, Key, Obstacle


@dataclass(eq=False, slots=True)
class Pool:
    key: Key
    environment: Environment | None = None
    template_hash: str = ""  # only its pods are held
    members: set[PodState] = field(default_factory=set)  # in a ReplicaSet as far as we know, and the spares
    ready: OrderedDict[PodState, None] = field(default_factory=OrderedDict)  # can be loaded, oldest first
    queue: OrderedDict[FunctionState, None] = field(default_factory=OrderedDict)  # each gets one pod per turn
    rollout: Rollout = field(default_factory=Rollout)
    proven: str = ""  # the latest runtime of which a pod has become ready
    on_trial: str = ""  # a runtime for which even an empty pool starts one pod, to prove it

    size: Size | None = None
    demand: Demand = field(default_factory=Demand)
    refill: float = 2.0  # seconds from a pod's creation until it is handed out, averaged

    obstacle: Obstacle | None = None
    refusal: Blocked | None = None  # set while waiting would be pointless
    empty_since: float | None = None  # when it was first seen with no pods and no reported cause
    replace_at: float = 0  # when more pods with a stale stamp may be replaced
    replace_backoff: float = 0

    @property
    def wanted(self) -> int:
        return self.size.pods if self.size else 0

    @property
    def waiting(self) -> int:
        return sum(len(function.waiters) for function in list(self.queue))

    @property
    def shared(self) -> bool:
        return self.environment is not None and self.environment.shared

    @property
    def steady(self) -> bool:
        return self.rollout.stage is Stage.STEADY

    def matches(self, pod: PodState) -> bool:
        return self.environment is not None and pod.observed.runtime_hash == self.environment.runtime_hash

    def usable(self, pod: PodState) -> bool:
        return pod.observed.ready and bool(pod.observed.stamp) and self.matches(pod)

    def may_hold(self, pod: PodState) -> bool:
        current = pod.observed.template_hash == self.template_hash and self.steady
        return self.usable(pod) and (current or pod.spare)

    def set_environment(self, environment: Environment | None) -> None:
        self.environment, self.refusal = environment, None
        for pod in list(self.members):
            self.index(pod)

    def index(self, pod: PodState) -> None:
        """Called by way of the pod's `on_change`."""
        in_replica_set = not pod.observed.claimed and pod.phase is not Phase.GONE
        if in_replica_set or (pod.spare and pod.phase not in (Phase.SPECIALIZED, Phase.DRAINING, Phase.GONE)):
            self.members.add(pod)
        else:
            self.members.discard(pod)
        if pod.phase in (Phase.HELD, Phase.SHARED) and pod.observed.ready and self.matches(pod):
            self.ready[pod] = None
        else:
            self.ready.pop(pod, None)
