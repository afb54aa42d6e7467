"""How many pods the clock calls for, early enough for them to be ready on time. Times here are Unix times."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from controller.records.cron import Cron
from controller.records.provisioning import Provisioning, Window

MARGIN, SAFETY = 5.0, 1.5  # seconds on top of an estimate, and a factor on it
UNKNOWN_LOAD = 20.0  # seconds that we assume of a function that this leader has not loaded yet
SLOW_LOAD = 0.1  # a function that loads sooner is not worth a pod ahead of its timer
MAX_TIMER_QUEUE = 100  # pods due together that a timer's lead allows for, however many there are
TIMER_LATENESS = 10.0  # for which a pod is kept after its timer was due


@dataclass(frozen=True, slots=True)
class Plan:
    target: int = 0  # the provisioned pods of this moment
    ahead: int = 0  # the most that will be wanted within `lead`
    lead: float = 0
    capped: bool = False  # the target would be higher without the operator's or the function's limit
    provisioning: Provisioning | None = None  # from which it was made
    timer: bool = False  # one is about to fire


def lead_time(pods: int, pods_a_second: float, refill: float, load: float | None) -> float:
    """For so many pods to start and load. The first loads alone, to prove the code."""
    loads = min(pods, 2) * (UNKNOWN_LOAD if load is None else load)
    return MARGIN + SAFETY * (pods / pods_a_second + refill + loads)


def _state(window: Window, at: float) -> tuple[bool, float]:
    """Whether it is open, and the earliest time at which that can change."""
    fired = window.start.next_after(at - window.seconds)
    if window.start.every:
        return fired <= at, math.inf
    return (True, fired + window.seconds) if fired <= at else (False, fired)


def target_at(provisioning: Provisioning, at: float) -> tuple[int, float]:
    """The highest of the open windows, even if that is below the base; and until when that holds at least."""
    states = [(window, *_state(window, at)) for window in provisioning.windows]
    target = max((window.target for window, is_open, _ in states if is_open), default=provisioning.target)
    return target, min((until for *_, until in states), default=math.inf)


def provisioned(provisioning: Provisioning, most: int, lead: float, now: float) -> tuple[Plan, float]:
    """The plan, and until when it holds."""
    target, until = target_at(provisioning, now)
    later, later_until = target_at(provisioning, now + lead)
    brief = (
        w.target for w in provisioning.windows if not w.start.every and w.start.next_after(now) <= now + lead
    )
    ahead = max([target, later, *brief])
    return Plan(min(target, most), min(ahead, most), lead, target > most, provisioning), min(
        until, later_until - lead
    )


def timer_due(crons: Iterable[Cron], lead: float, now: float) -> tuple[bool, float]:
    """Whether one fires within `lead`, and until when that holds."""
    fires = min((cron.next_after(now - TIMER_LATENESS) for cron in crons), default=math.inf)
    return (True, fires + TIMER_LATENESS) if fires <= now + lead else (False, fires - lead)
