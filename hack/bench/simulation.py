"""A pool in simulated time, sized by the controller's own policy.

As in the controller, the policy is asked at every event and once a second, and a claimed pod is replaced
at once. A new pod takes the refill time, give or take a quarter. A pool sheds its unready pods first.
"""

import bisect
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from controller.core.pool import forecast as sizing

LARGEST = 100


@dataclass
class Outcome:
    calls: int
    waited: int = 0  # calls that found the pool empty
    idle: float = 0  # ready pods, averaged over time
    ready: list[tuple[float, int]] = field(default_factory=list)  # over time; below zero, calls are waiting


def simulate(calls: Sequence[float], seconds: float, refill: float, seed: int, fixed: int = 0) -> Outcome:
    """A pool of `fixed` pods, or else one that sizes itself from zero up."""
    chance, outcome = random.Random(seed), Outcome(len(calls))
    size, demand = sizing.Size(fixed, 0), sizing.Demand()
    ready, waiting, now = fixed, 0, 0.0
    arrivals = [math.inf, *reversed(calls)]
    starting: list[float] = []  # when each will be ready

    while now < seconds:
        before, now = now, min(arrivals[-1], *starting[:1], math.floor(now) + 1)
        outcome.idle += ready * (now - before) / seconds
        if now == arrivals[-1]:
            arrivals.pop()
            waiting += 1
            outcome.waited += not ready
        elif starting and now == starting[0]:
            del starting[0]
            ready += 1
        if ready and waiting:
            ready, waiting, demand = ready - 1, waiting - 1, demand.claimed(now)
        if not fixed:
            size = sizing.resize(size, 0, LARGEST, demand, waiting, refill, now)
        ready = min(ready, size.pods)
        del starting[size.pods - ready :]
        for _ in range(size.pods - ready - len(starting)):
            bisect.insort(starting, now + refill * chance.uniform(0.75, 1.25))
        outcome.ready.append((now, ready - waiting))
    return outcome


def match(
    calls: Sequence[float], seconds: float, refill: float, seed: int, idle: float
) -> tuple[int, Outcome]:
    """The smallest fixed pool that has at least `idle` idle pods on average, and how it fares."""

    def fixed(size: int) -> Outcome:
        return simulate(calls, seconds, refill, seed, size)

    size = bisect.bisect_left(
        range(LARGEST), idle, lo=max(1, math.ceil(idle)), key=lambda size: fixed(size).idle
    )
    return size, fixed(size)
