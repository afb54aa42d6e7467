"""What a leader knows about one pod, and about each function in it.

    NEW ──▶ HELD ──▶ TAKEN ──▶ DRAINING ──▶ GONE
     └───────┴─▶ WITHDRAWN ──────▲

Any phase can skip ahead, and none leads back, so a pod once taken is never offered again. The pod of an
`infinite` Environment stays HELD while it is given functions.
"""

import enum
from dataclasses import dataclass, field

from controller.core.leases import Leases
from controller.records import Function, Loaded, Pod


class Phase(enum.Enum):
    NEW = "new"
    HELD = "held"
    TAKEN = "taken"
    WITHDRAWN = "withdrawn"  # about to be scaled away
    DRAINING = "draining"
    GONE = "gone"


class State(enum.Enum):
    LOADING = "loading"
    SERVING = "serving"
    RETIRED = "retired"


@dataclass(eq=False, slots=True)
class PodState:
    observed: Pod
    seen: float
    phase: Phase = Phase.NEW
    host: str = ""  # the pod's IP, or its own Service
    term: str = ""  # under which we hold it, or found it loaded
    specializations: list["Specialization"] = field(default_factory=list)
    used: bool = False  # a load may have reached it
    shared: bool = False
    spare: bool = False  # of an old template: out of its ReplicaSet, and used until the new pods are ready
    new_born: bool = False  # first seen unready, so the time until it is ready is a refill time
    pinned: bool = False  # made for a node that was cordoned already, as its replacement would be
    cpu_saturated: bool = False
    unready_since: float | None = None
    socket_opened: int = 0
    socket_closed: int = 0
    keep_until: float = 0  # requests that we cannot count may run until then
    drain_deadline: float = 0

    @property
    def active(self) -> bool:
        return self.phase in (Phase.NEW, Phase.HELD, Phase.TAKEN)

    @property
    def idle(self) -> bool:
        return self.phase in (Phase.NEW, Phase.HELD) and not self.used and not self.observed.loaded

    @property
    def websocket(self) -> bool:
        return self.socket_opened > self.socket_closed

    @property
    def must_leave_replica_set(self) -> bool:
        return self.spare or (self.used and not (self.shared and self.active))

    def busy_until(self) -> float:
        """When a draining pod may be deleted, unless more news comes."""
        until = self.drain_deadline if self.websocket else 0
        for specialization in self.specializations:
            if specialization.leases or specialization.streaming:
                until = max(until, min(specialization.leases.last_deadline, self.drain_deadline))
        return max(until, self.keep_until)


@dataclass(eq=False, slots=True)
class Specialization:
    """One function in one pod."""

    pod: PodState
    function: Function
    record: Loaded
    began: float
    last_used: float
    state: State = State.LOADING
    leases: Leases = field(default_factory=Leases)
    streaming: bool = False  # routers may hold streams on it that only their taps reveal
    spent: bool = False  # `onceOnly`, and lent

    @property
    def lendable(self) -> bool:
        return (
            self.state is State.SERVING
            and len(self.leases) < self.function.requests_per_pod
            and self.pod.observed.ready
            and not (self.pod.cpu_saturated or self.spent)
        )
