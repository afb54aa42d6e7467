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
    began: float
    timeout_at: float  # when the router gives up on its request
    deadline: float


@dataclass(slots=True)
class Leases:
    last_deadline: float = 0  # taps move it even without a lease, for streams that routers admit
    inherited: int = 0  # calls that an earlier leader may have left running, or that were set aside
    inherited_until: float = 0
    counted: bool = False  # their number is known, and not only assumed
    _held: list[Lease] = field(default_factory=list)  # the soonest to time out comes first

    def __len__(self) -> int:
        return len(self._held)

    @property
    def any(self) -> bool:
        return bool(self._held or self.inherited)

    @property
    def total(self) -> int:
        return len(self._held) + self.inherited

    def inherit(self, calls: int, until: float, *, counted: bool) -> None:
        self.inherited, self.inherited_until, self.counted = calls, until, counted
        self.last_deadline = max(self.last_deadline, until)

    def set_aside(self) -> None:
        """They still fill their pod, but count no more against their function, and blame nobody."""
        self.inherited_until = max([self.inherited_until, *(lease.deadline for lease in self._held)])
        self.inherited, self._held = self.inherited + len(self._held), []

    def extend_inherited(self, deadline: float) -> None:
        """Assumed ones would then never end."""
        if self.counted:
            self.inherited_until = max(self.inherited_until, deadline)

    def began_before(self, time: float, function: Function) -> bool:
        """Whether a call that is still running did."""
        return bool(self.inherited or (self._held and self._held[0].timeout_at - function.timeout < time))

    def grant(self, caller: str, function: Function, now: float) -> None:
        lease = Lease(caller, now, now + function.timeout, now + lease_time(function))
        bisect.insort(self._held, lease, key=attrgetter("timeout_at"))
        self.last_deadline = max(self.last_deadline, lease.deadline)

    def end(self, caller: str) -> Lease | None:
        """A caller with none ends an inherited one, or else the first of all, since its address may have
        changed on the way to us."""
        for index, lease in enumerate(self._held):
            if lease.caller == caller:
                self.extend_inherited(lease.deadline)  # for it may be one of those that has ended
                return self._held.pop(index)
        if self.inherited:
            self.inherited -= 1
            return None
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
