"""The function-service cache of one function: its pods, their leases, and the calls that wait."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from controller.core.pod_state import Specialization, State
from controller.core.resolve import Blocked, ResolvedFunction
from controller.records import Function

# The router has given up on a request by the function's timeout. The rest is for its untap to arrive.
LEASE_MARGIN = 5
STREAM_SILENCE = 40  # routers tap a stream every 30 s at most, and send taps in batches every 5 s


def lease_time(function: Function) -> float:
    return max(function.timeout, STREAM_SILENCE if function.streaming else 0) + LEASE_MARGIN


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
        self.grant(specialization, caller, now)
        return specialization

    def grant(self, specialization: Specialization, caller: str, now: float) -> None:
        specialization.leases.grant(caller, now + lease_time(specialization.function))
        specialization.spent = specialization.function.once_only
        specialization.last_used = now
        self.refile(specialization)

    def set_state(self, specialization: Specialization, state: State) -> None:
        self.loading.discard(specialization)
        self.serving.discard(specialization)
        specialization.state = state
        if state is not State.RETIRED:
            (self.loading if state is State.LOADING else self.serving).add(specialization)
        self.refile(specialization)

    def refile(self, specialization: Specialization) -> None:
        """Call after anything that `Instance.lendable` depends on has changed."""
        if specialization.lendable:
            self.free[specialization] = None
        else:
            self.free.pop(specialization, None)

    def shortfall(self, room: int) -> int:
        """How many more pods its waiters need, if `room` may be loading at once."""
        needed = math.ceil(len(self.waiters) / self.spec.requests_per_pod)
        return max(0, min(needed, room) - len(self.loading))
