"""The leases on one function in one pod.

An untap does not say which lease it ends. Ending its caller's first to run out errs on the safe side: a lease
never expires before its request has. And the leases of a router that died expire, however busy the pod is.
"""

import bisect
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from controller.records import Function

# The router has given up on a request by the function's timeout. The rest is for its untap to arrive.
LEASE_MARGIN = 5
FIRST_TAP = 35  # after a stream's headers: routers tap it every 30 s at most, and send taps every 5 s


def lease_time(function: Function) -> float:
    silence = function.stream_idle_timeout + FIRST_TAP if function.streaming else 0
    return max(function.timeout, silence) + LEASE_MARGIN


class Lease(NamedTuple):
    caller: str
    timeout_at: float  # when the router gives up on its request
    deadline: float


@dataclass(slots=True)
class Leases:
    last_deadline: float = 0  # taps move it even without a lease, for streams that routers admit
    _held: list[Lease] = field(default_factory=list)  # the soonest to time out comes first

    def __len__(self) -> int:
        return len(self._held)

    def grant(self, caller: str, function: Function, now: float) -> None:
        lease = Lease(caller, now + function.timeout, now + lease_time(function))
        bisect.insort(self._held, lease, key=attrgetter("timeout_at"))
        self.last_deadline = max(self.last_deadline, lease.deadline)

    def end(self, caller: str) -> Lease | None:
        """A caller with none ends the first of all, since its address may have changed on the way to us."""
        for index, lease in enumerate(self._held):
            if lease.caller == caller:
                return self._held.pop(index)
        return self._held.pop(0) if self._held else None

    def extend(self, caller: str, deadline: float) -> None:
        self._held = [
            lease._replace(deadline=max(deadline, lease.deadline)) if lease.caller == caller else lease
            for lease in self._held
        ]
        self.last_deadline = max(self.last_deadline, deadline)

    def expire(self, now: float) -> bool:
        before, self._held = len(self._held), [lease for lease in self._held if now < lease.deadline]
        return len(self._held) < before
