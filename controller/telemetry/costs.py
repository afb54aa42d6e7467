"""What each pool's pods reserve, by what they are for, and whether a fixed pool has the right size."""

import enum
import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from controller.core.pod.state import Phase, PodState
from controller.core.pool import sizing
from controller.core.pool.forecast import HOUR, HOURS_REMEMBERED
from controller.core.pool.state import Pool
from controller.core.state import LeaderState
from controller.records import Key


class Use(enum.StrEnum):
    IDLE = "idle"
    PROVISIONED = "provisioned"
    KEPT_WARM = "kept-warm"
    SERVING = "serving"
    RETIRING = "retiring"  # those that are kept for their logs too


@dataclass(slots=True)
class Reserved:
    pods: int = 0
    millicores: int = 0
    memory: int = 0  # bytes


class Suggestion(NamedTuple):
    size: int
    largest_burst: int
    seconds: float  # of demand that it rests on


def reserved(state: LeaderState) -> dict[Key, dict[Use, Reserved]]:
    """By Environment. It works on copies, so that a scrape may call it from another thread."""
    functions = [f for f in list(state.functions.values()) if f.plan.ahead or f.kept_warm]
    uses = {
        item.pod: Use.PROVISIONED if function.plan.ahead else Use.KEPT_WARM
        for function in functions
        for item in islice(list(function.serving), function.plan.ahead or 1)
    }
    totals: dict[Key, dict[Use, Reserved]] = defaultdict(lambda: {use: Reserved() for use in Use})
    for pod in list(state.pods.values()):
        if not pod.observed.finished:
            total = totals[pod.observed.environment][uses.get(pod) or _use(pod)]
            total.pods += 1
            total.millicores = min(total.millicores + pod.observed.requests.cpu_request, sys.maxsize)
            total.memory = min(total.memory + pod.observed.requests.memory_request, sys.maxsize)
    return totals


def _use(pod: PodState) -> Use:
    if not pod.active:
        return Use.RETIRING
    return Use.IDLE if pod.idle or (pod.phase is Phase.INHERITED and not pod.observed.loaded) else Use.SERVING


def suggestion(pool: Pool, now: float) -> Suggestion | None:
    """A larger size as soon as calls have had to wait. A smaller one after an hour, if it saves half."""
    environment = pool.environment
    if environment is None or environment.shared or sizing.bounds(pool):
        return None
    burst, seconds = pool.bursts.largest(now), min(now - pool.known_since, HOURS_REMEMBERED * HOUR)
    size = max(burst, 1)
    too_small = burst > environment.poolsize > 0
    too_large = seconds >= HOUR and size <= environment.poolsize / 2
    return Suggestion(size, burst, seconds) if too_small or too_large else None
