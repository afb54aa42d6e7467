"""The leases on one function in one pod.

An untap does not say which lease it ends. Ending its caller's oldest one errs on the safe side: a lease never
expires before its request has. And the leases of a router that died expire, however busy the pod is.
"""

from dataclasses import dataclass, field

from controller.records import Function

# The router has given up on a request by the function's timeout. The rest is for its untap to arrive.
LEASE_MARGIN = 5
FIRST_TAP = 35  # after a stream's headers: routers tap it every 30 s at most, and send taps every 5 s


def lease_time(function: Function) -> float:
    silence = function.stream_idle_timeout + FIRST_TAP if function.streaming else 0
    return max(function.timeout, silence) + LEASE_MARGIN


@dataclass(slots=True)
class Leases:
    last_deadline: float = 0  # taps move it even without a lease, for streams that routers admit
    _held: list[tuple[str, float]] = field(default_factory=list)  # caller and deadline, oldest first

    def __len__(self) -> int:
        return len(self._held)

    def grant(self, caller: str, deadline: float) -> None:
        self._held.append((caller, deadline))
        self.last_deadline = max(self.last_deadline, deadline)

    def end(self, caller: str) -> None:
        """A caller with none ends the oldest of all, since its address may have changed on the way to us."""
        for index, (holder, _) in enumerate(self._held):
            if holder == caller:
                del self._held[index]
                return
        del self._held[:1]

    def extend(self, caller: str, deadline: float) -> None:
        self._held = [(holder, max(deadline, old) if holder == caller else old) for holder, old in self._held]
        self.last_deadline = max(self.last_deadline, deadline)

    def expire(self, now: float) -> bool:
        before, self._held = len(self._held), [lease for lease in self._held if now < lease[1]]
        return len(self._held) < before
