"""Which of a function's pods stay although no call comes, and when the others fall idle."""

import math
from itertools import islice

from controller.causes import DEPARTURES
from controller.core.function import demand, problems
from controller.core.function.state import FunctionState
from controller.core.pod.specialization import Specialization
from controller.core.revision import Verdict

LINGER = 30.0  # the least time that a pod loaded without a call waits for one


def idle_at(function: FunctionState, item: Specialization) -> float | None:
    """None while it is at work. `pods_to_keep` is not considered."""
    if item.leases.any or item.pod.work.websocket or item.pod.shared:
        return None
    if item.outdated:
        return item.last_used + function.idle_timeout
    return max(
        item.last_used + function.idle_timeout, item.serving_since + min(function.idle_timeout, LINGER)
    )


def lingers(item: Specialization, now: float) -> bool:
    return item.last_used == -math.inf and now < item.serving_since + LINGER


def pods_to_keep(function: FunctionState, now: float) -> int:
    """However idle they are."""
    return max(pods_asked_for(function, now), int(function.kept_warm))


def pods_asked_for(function: FunctionState, now: float) -> int:
    """By the function itself. The last pod that works stays while no other can be had."""
    irreplaceable = function.rolled_back or (
        not function.up_to_date
        and any(item.outdated not in DEPARTURES for item in function.outdated)
        and problems.for_rollout(function, now) is not None
    )
    one = irreplaceable or function.wanted.verdict is Verdict.PROBATION or function.plan.timer
    # Where routers call pods by themselves, headroom is the unpublished pods, and `idle` spares those.
    headroom = 0 if function.published else demand.headroom_pods(function, now)
    return max(function.spec.retain_pods, function.plan.ahead, headroom, one)


def idle(function: FunctionState, now: float) -> list[Specialization]:
    """Those to retire now."""
    spared = {item for pair in function.replacements if not pair.counts for item in (pair.old, pair.new)}
    if demand.headroom_pods(function, now):
        spec = function.spec
        spared.update(islice(function.unpublished, math.ceil(spec.headroom / spec.requests_per_pod)))
    due = {item: idle_at(function, item) for item in function.serving if item not in spared}
    found = [item for item, at in due.items() if at is not None and now >= at]
    found.sort(key=lambda item: (not item.outdated, item.last_used))
    return found and found[: max(0, function.pod_count - pods_to_keep(function, now))]


def is_expendable(function: FunctionState, item: Specialization) -> bool:
    """Whether it gives way when a caller needs its room: it is in reserve, or is there for no caller."""
    uncalled = item.last_used == -math.inf or function.kept_warm
    uncalled = uncalled and not (function.waiters or function.plan.ahead)
    return (item.reserve and not item.holds_stream) or (
        uncalled and all(item is not other.new for other in function.replacements)
    )
