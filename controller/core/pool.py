"""The idle pods of one Environment, and the functions that wait for one."""

from collections import OrderedDict
from dataclasses import dataclass, field

from controller.core.lender import Lender
from controller.core.recipes import Blocked
from controller.core.sizing import Demand, Size
from controller.core.slot import Phase, Slot
from controller.records import Environment, Key, Obstacle


@dataclass(eq=False, slots=True)
class Pool:
    key: Key
    environment: Environment | None = None
    template: str = ""  # only its pods are held
    members: set[Slot] = field(default_factory=set)  # in a ReplicaSet as far as we know, and the spares
    ready: OrderedDict[Slot, None] = field(default_factory=OrderedDict)  # to be handed out, oldest first
    queue: OrderedDict[Lender, None] = field(default_factory=OrderedDict)  # each gets one pod per turn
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
        return sum(len(lender.waiters) for lender in list(self.queue))

    @property
    def shared(self) -> bool:
        return self.environment is not None and self.environment.shared

    def matches(self, slot: Slot) -> bool:
        return self.environment is not None and slot.pod.runtime == self.environment.runtime

    def may_hold(self, slot: Slot) -> bool:
        current = slot.pod.template == self.template and not self.frozen
        return slot.pod.ready and bool(slot.pod.stamp) and self.matches(slot) and (current or slot.spare)

    def refile(self, slot: Slot) -> None:
        """Call after the slot's phase or pod, or the Environment, has changed."""
        waiting = slot.phase in (Phase.NEW, Phase.HELD)
        if slot.phase is not Phase.GONE and (not slot.pod.claimed or (slot.spare and waiting)):
            self.members.add(slot)
        else:
            self.members.discard(slot)
        if slot.phase is Phase.HELD and slot.pod.ready and self.matches(slot):
            self.ready[slot] = None
        else:
            self.ready.pop(slot, None)
