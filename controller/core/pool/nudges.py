"""When to make a ReplicaSet whose pods were refused try again.

Each try uses up some of the rate limit that all of a cluster's Deployments share. So a pool backs off, and
all pools together have one budget.
"""

from dataclasses import dataclass, field

from controller.records import Key

SPACING = 1.0  # seconds between any two
MIN_PAUSE, MAX_PAUSE = 3.0, 30.0  # for one pool; the least while callers wait for it


@dataclass(slots=True)
class _Tries:
    last: float
    pause: float = 0
    booked: float | None = None


@dataclass(slots=True)
class Nudges:
    _free_at: float = 0
    _pools: dict[Key, _Tries] = field(default_factory=dict)

    def delay(self, pool: Key, now: float, *, urgent: bool) -> float:
        """How long the pool must wait. With 0, it has used its turn."""
        tries = self._pools.setdefault(pool, _Tries(now))
        if tries.booked is None:
            due = tries.last + (min(tries.pause, MIN_PAUSE) if urgent else tries.pause)
            if now < due:
                return due - now
            tries.booked = self.book(now)
        if now < tries.booked:
            return tries.booked - now
        self._pools[pool] = _Tries(now, min(max(1.5 * tries.pause, MIN_PAUSE), MAX_PAUSE))
        return 0

    def book(self, now: float) -> float:
        """Takes the next free turn, and returns its time."""
        turn = max(now, self._free_at)
        self._free_at = turn + SPACING
        return turn

    def forget(self, pool: Key) -> None:
        self._pools.pop(pool, None)
