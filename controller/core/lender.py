"""The function-service cache of one function: its pods, their leases, and the calls that wait."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from controller.core.recipes import Blocked, Recipe
from controller.core.slot import Instance, State
from controller.records import Function

# The router has given up on a request by the function's timeout. The rest is for its untap to arrive.
LEASE_MARGIN = 5
STREAM_SILENCE = 40  # routers tap a stream every 30 s at most, and send taps in batches every 5 s


def lease_time(function: Function) -> float:
    return max(function.timeout, STREAM_SILENCE if function.streaming else 0) + LEASE_MARGIN


@dataclass(eq=False, slots=True)
class Ticket:
    """A waiting call. It is answered once, with an address and a lease on it, or with a refusal."""

    answer: Callable[[str | Blocked], None]
    since: float
    fresh: bool = False  # only a newly loaded pod will do
    trace: Mapping[str, str] = field(default_factory=dict)  # the headers that continue its trace
    caller: str = ""


@dataclass(eq=False, slots=True)
class Lender:
    function: Function
    recipe: Recipe | None = None  # of this generation; nothing is loaded without one
    instances: dict[str, Instance] = field(default_factory=dict)  # by address, in any state
    loading: set[Instance] = field(default_factory=set)
    serving: set[Instance] = field(default_factory=set)
    free: OrderedDict[Instance, None] = field(default_factory=OrderedDict)
    waiters: OrderedDict[Ticket, None] = field(default_factory=OrderedDict)
    failures: int = 0  # loads in a row
    refusal: Blocked | None = None  # what cold starts are told until `retry_at`
    retry_at: float = 0

    def lend(self, caller: str, now: float) -> Instance | None:
        """Takes the pod used last, which fills it and lets the others fall idle."""
        if not self.free:
            return None
        instance = next(reversed(self.free))
        self.grant(instance, caller, now)
        return instance

    def grant(self, instance: Instance, caller: str, now: float) -> None:
        instance.leases.grant(caller, now + lease_time(instance.function))
        instance.spent = instance.function.once_only
        instance.last_used = now
        self.refile(instance)

    def set_state(self, instance: Instance, state: State) -> None:
        self.loading.discard(instance)
        self.serving.discard(instance)
        instance.state = state
        if state is not State.RETIRED:
            (self.loading if state is State.LOADING else self.serving).add(instance)
        self.refile(instance)

    def refile(self, instance: Instance) -> None:
        """Call after anything that `Instance.lendable` depends on has changed."""
        if instance.lendable:
            self.free[instance] = None
        else:
            self.free.pop(instance, None)

    def shortfall(self, room: int) -> int:
        """How many more pods its waiters need, if `room` may be loading at once."""
        needed = math.ceil(len(self.waiters) / self.function.requests_per_pod)
        return max(0, min(needed, room) - len(self.loading))
