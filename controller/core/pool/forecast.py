"""How many idle pods a self-sizing pool should keep.

A pool is a stock with a lead time: each claim is made good one refill time later. So it must cover the
claims of one refill time, with a margin for chance, plus the callers who already wait.
"""

import math
from collections import deque
from dataclasses import dataclass, field, replace

FAST, SLOW = 2.0, 12.0  # seconds over which the two claim rates are averaged
MARGIN = 2.5  # standard deviations of a Poisson count
NEGLIGIBLE = 0.002  # claims per refill time
SHRINK_EVERY, SHRINK_TO = 5.0, 0.75
HOUR, HOURS_REMEMBERED = 3600, 24


@dataclass(frozen=True, slots=True)
class Demand:
    """Claims per second, as of `at`. The fast average sees a rise, and the slow one bridges a lull."""

    fast: float = 0
    slow: float = 0
    at: float = 0

    def aged(self, now: float) -> "Demand":
        age = max(0, now - self.at)
        return Demand(self.fast * math.exp(-age / FAST), self.slow * math.exp(-age / SLOW), now)

    def claimed(self, now: float) -> "Demand":
        aged = self.aged(now)
        return Demand(aged.fast + 1 / FAST, aged.slow + 1 / SLOW, now)

    def rate(self, now: float) -> float:
        aged = self.aged(now)
        return max(aged.fast - 1 / FAST, aged.slow)  # one claim alone is not a rise


@dataclass(slots=True)
class Bursts:
    """The most cold starts within one refill time, which is the size at which none would have waited."""

    _latest: deque[float] = field(default_factory=deque)
    _by_hour: dict[int, int] = field(default_factory=dict)

    def note(self, called_at: float, refill: float) -> None:
        while self._latest and self._latest[0] < called_at - refill:
            self._latest.popleft()
        self._latest.append(called_at)
        hour = int(called_at // HOUR)
        self._by_hour[hour] = max(self._by_hour.get(hour, 0), len(self._latest))
        if len(self._by_hour) > HOURS_REMEMBERED + 1:
            del self._by_hour[min(self._by_hour)]

    def largest(self, now: float) -> int:
        hours = list(self._by_hour.items())
        return max((count for hour, count in hours if hour >= now // HOUR - HOURS_REMEMBERED), default=0)


@dataclass(frozen=True, slots=True)
class Size:
    pods: int
    since: float  # when that many were last needed, or the pool last shrank


def resize(size: Size, low: int, high: int, demand: Demand, waiting: int, refill: float, now: float) -> Size:
    """Grows at once and shrinks in steps."""
    expected = demand.rate(now) * refill
    stock = math.ceil(expected + MARGIN * math.sqrt(expected)) if expected > NEGLIGIBLE else 0
    target = min(max(stock + waiting, low), high)
    if target >= size.pods:
        return Size(target, now)
    if now - size.since >= SHRINK_EVERY:
        size = Size(max(target, math.floor(size.pods * SHRINK_TO)), now)
    return replace(size, pods=min(size.pods, high))
