"""The function-service cache of one function: its pods, their leases, and the calls that wait."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from controller.core.errors import Blocked
from controller.core.pod_state import Specialization, State
from controller.core.resolve import ResolvedFunction
from controller.records import Function


@dataclass(eq=False, slots=True)
class Waiter:
    """A waiting call. It is answered once, with an address and a lease on it, or with a refusal."""

    answer: Callable[[str | Blocked], None]
    since: float
    fresh: bool = False  # only a newly loaded pod will do
    trace: Mapping[str, str] = field(default_factory=dict)  # the headers that continue its trace
    caller: str = ""


@dataclass(eq=False, slots=True)
class FunctionState:
    spec: Function
    target: ResolvedFunction | None = None  # of this generation; nothing is loaded without one
    specializations: dict[str, Specialization] = field(default_factory=dict)  # by address, in any state
    loading: set[Specialization] = field(default_factory=set)
    serving: set[Specialization] = field(default_factory=set)
    free: OrderedDict[Specialization, None] = field(default_factory=OrderedDict)
    waiters: OrderedDict[Waiter, None] = field(default_factory=OrderedDict)
    failures: int = 0  # loads in a row
    refusal: Blocked | None = None  # what cold starts are told until `retry_at`
    retry_at: float = 0

    def lend(self, caller: str, now: float) -> Specialization | None:
        """Takes the pod used last, which fills it and lets the others fall idle."""
        if not self.free:
            return None
        specialization = next(reversed(self.free))
        specialization.grant(caller, now)
        return specialization

    def refuse_waiters(self, refusal: Blocked) -> None:
        while self.waiters:
            self.waiters.popitem(last=False)[0].answer(refusal)

    def index(self, specialization: Specialization) -> None:
        """Called by way of the specialization's `on_change`."""
        for state, members in ((State.LOADING, self.loading), (State.SERVING, self.serving)):
            (members.add if specialization.state is state else members.discard)(specialization)
        if specialization.lendable:
            self.free[specialization] = None
        else:
            self.free.pop(specialization, None)

    def shortfall(self, room: int) -> int:
        """How many more pods its waiters need, if `room` may be loading at once."""
        needed = math.ceil(len(self.waiters) / self.spec.requests_per_pod)
        return max(0, min(needed, room) - len(self.loading))
