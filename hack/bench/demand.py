"""Seeded synthetic loads. Each call needs a new pod."""

import random
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Load:
    """Calls come at random, at `peak` a second times `shape` of the time's place in the `period`."""

    shape: Callable[[float], float]
    peak: float = 8
    period: float = 240
    spike: int = 0  # more calls, all at once, in the middle of each period

    def calls(self, periods: int, seed: int) -> list[float]:
        chance, now = random.Random(seed), 0.0
        times = [(period + 0.5) * self.period for period in range(periods) for _ in range(self.spike)]
        while (now := now + chance.expovariate(self.peak)) < periods * self.period:
            if chance.random() < self.shape(now / self.period % 1):
                times.append(now)
        return sorted(times)


VARYING = {
    "steps": Load(lambda place: (0.1, 0.4, 1, 0.25)[int(4 * place)]),
    "ramps": Load(lambda place: 1 - abs(2 * place - 1)),
    "on/off": Load(lambda place: 1 / 3 <= place < 2 / 3),
}
UNFORESEEABLE = {
    "spike": Load(lambda place: 0.05, spike=40),
    "steady": Load(lambda place: 0.5),
}
