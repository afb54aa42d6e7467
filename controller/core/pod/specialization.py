"""One function in one pod."""

import enum
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from controller.causes import RetireReason
from controller.core.pod.leases import Leases, lease_time
from controller.core.revision import Revision, Verdict
from controller.records import Function, Loaded

if TYPE_CHECKING:
    from controller.core.pod.state import PodState


class State(enum.Enum):
    """It only ever moves down this list."""

    LOADING = "loading"
    SERVING = "serving"
    RETIRED = "retired"


@dataclass(eq=False, slots=True)
class Specialization:
    pod: "PodState"
    function: Function
    revision: Revision
    generation: int  # the Function's latest that it is fit to stand for
    address: str
    began: float
    state: State = State.LOADING
    outdated: RetireReason | None = None
    serving_since: float = math.inf
    last_used: float = -math.inf
    first_answer: float = math.inf  # when a call first ended in time
    leases: Leases = field(default_factory=Leases)
    streaming: bool = False  # routers may hold streams on it that only their taps reveal
    unpublished: bool = False  # headroom that is kept out of the function's Service until a router asks
    reserve: bool = False  # not lent, while its replacement is on probation
    spent: bool = False  # `onceOnly`, and lent
    overdue: bool = False  # an untap came late, and nobody has been blamed for that

    @property
    def record(self) -> Loaded:
        """What is stored on the pod."""
        spec, pod, revision = self.function, self.pod, self.revision
        where = self.address, pod.occupancy.restarts, pod.shared
        unproven = revision.verdict is not Verdict.PROVEN
        return Loaded(
            spec.key, spec.uid, self.generation, revision.digest, *where, unproven, revision.content
        )

    @property
    def has_served(self) -> bool:
        return self.serving_since < math.inf

    @property
    def holds_stream(self) -> bool:
        """Or a websocket: a call with no end that we know of."""
        return self.pod.work.websocket or (self.function.streaming and self.leases.any)

    def vouches_for(self, revision: Revision) -> bool:
        """Whether its load is the same as that revision's next one would be."""
        return self.revision is revision and self.pod.outdated is not RetireReason.ENVIRONMENT_CHANGED

    @property
    def lendable(self) -> bool:
        return (
            self.state is State.SERVING
            and self.leases.total < self.function.requests_per_pod
            and self.pod.takes_calls
            and not (self.spent or self.reserve)
        )

    def follow(self, function: Function) -> None:
        """Takes on the limits of an edited Function. Calls may still run under the earlier ones."""
        self.function = function
        self.pod.work.longest_timeout = max(self.pod.work.longest_timeout, function.timeout)

    def grant(self, caller: str, now: float) -> None:
        self.leases.grant(caller, self.function, now)
        self.spent, self.last_used = self.function.once_only, now
        if self.unpublished:
            self.unpublished = False
            self.pod.touch()

    def tap(self, caller: str, now: float, *, data_plane: bool) -> None:
        self.leases.extend(caller, now + lease_time(self.function))
        if self.function.streaming:
            self.leases.extend_inherited(now + lease_time(self.function))
        self.streaming, self.last_used = self.function.streaming and data_plane, now
