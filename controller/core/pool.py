"""The idle pods of one Environment, and the functions that wait for one."""

from collections import OrderedDict
from dataclasses import dataclass, field

from controller.core.function_state import FunctionState
from controller.core.pod_state import Phase, PodState
from controller.core.resolve import Blocked
from controller.core.sizing import Demand, Size
from controller.records import Environment, Key, Obstacle


@dataclass(eq=False, slots=True)
class Pool:
    key: Key
    environment: Environment | None = None
    template_hash: str = ""  # only its pods are held
    members: set[PodState] = field(default_factory=set)  # in a ReplicaSet as far as we know, and the spares
    ready: OrderedDict[PodState, None] = field(default_factory=OrderedDict)  # to be handed out, oldest first
    queue: OrderedDict[FunctionState, None] = field(default_factory=OrderedDict)  # each gets one pod per turn
    frozen: bool = False  # while it shrinks or rolls, no more pods are held
    proven: str = ""  # the latest runtime of which a pod has become ready
    on_trial: str = ""  # a runtime for which even an empty pool starts one pod, to prove it

    size: Size | None = None
    demand: Demand = field(default_factory=Demand)
    refill: float = 2.0  # seconds from a pod's creation until it is handed out, averaged

    obstacle: Obstacle | None = None
    refusal: Blocked | None = None  # set while waiting would be pointless
    empty_since: float | None = None  # for no known reason
    replace_at: float = 0  # of pods with a stale stamp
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

    def matches(self, pod: PodState) -> bool:
        return self.environment is not None and pod.observed.runtime_hash == self.environment.runtime_hash

    def may_hold(self, pod: PodState) -> bool:
        current = pod.observed.template_hash == self.template_hash and not self.frozen
        return (
            pod.observed.ready and bool(pod.observed.stamp) and self.matches(pod) and (current or pod.spare)
        )

    def refile(self, pod: PodState) -> None:
        """Call after the slot's phase or pod, or the Environment, has changed."""
        waiting = pod.phase in (Phase.NEW, Phase.HELD)
        if pod.phase is not Phase.GONE and (not pod.observed.claimed or (pod.spare and waiting)):
            self.members.add(pod)
        else:
            self.members.discard(pod)
        if pod.phase is Phase.HELD and pod.observed.ready and self.matches(pod):
            self.ready[pod] = None
        else:
            self.ready.pop(pod, None)
