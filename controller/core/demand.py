"""How many pods of its target revision a function should have, and why. Every load starts from here."""

import enum
import math
from typing import NamedTuple

from controller.core.function_state import FunctionState


class Need(enum.StrEnum):
    """The most urgent comes first."""

    CALLERS = "callers"
    REDEPLOY = "redeploy"  # an `immediate` edit has left a warm function with no pod
    REPLACEMENT = "replacement"
    TIMER = "timer"
    PROVISIONED = "provisioned"
    HEADROOM = "headroom"
    TRIAL = "trial"  # to find out whether a `safe` function loads

    @property
    def background(self) -> bool:
        """Such loads go at a bounded rate, and only into pods that the pool has made for them."""
        return self not in (Need.CALLERS, Need.REDEPLOY)


class Shortfall(NamedTuple):
    need: Need
    pods: int


class Limits(NamedTuple):
    pods: int  # the function's `concurrency`, or one in an `infinite` Environment
    loads: int  # at once
    idle_timeout: float


def room(function: FunctionState, limits: Limits) -> int:
    """How many pods it may be loading for callers."""
    return max(0, min(limits.pods - function.pod_count, limits.loads))


def headroom_pods(function: FunctionState, limits: Limits, now: float) -> int:
    """Enough for the leases that are held and for `warmpool/headroom` more, while the function is in use."""
    spec = function.spec
    if not spec.headroom or not (function.leases or now < function.last_used + limits.idle_timeout):
        return 0
    if function.published:  # we do not see its leases, so each pod that routers know counts as full
        pods = function.pod_count - len(function.standby) + math.ceil(spec.headroom / spec.requests_per_pod)
    else:
        pods = math.ceil((function.peak_leases + spec.headroom) / spec.requests_per_pod)
    return min(pods, limits.pods)


def desired_pods(function: FunctionState, limits: Limits, now: float) -> dict[Need, int]:
    """For each need, the number of up-to-date pods that would meet it. The function gets the largest."""
    spec, current = function.spec, function.up_to_date
    callers = min(len(function.waiters), function.leases_left)
    to_replace = function.unreplaced + len(function.vacancies)
    return {
        Need.CALLERS: current + min(math.ceil(callers / spec.requests_per_pod), room(function, limits)),
        Need.REDEPLOY: 1 if to_replace and not function.serving else 0,
        Need.REPLACEMENT: min(current + to_replace, limits.pods),
        Need.TIMER: min(function.plan.timer and 1 + len(function.spent), limits.pods),
        Need.PROVISIONED: min(function.plan.ahead and function.plan.ahead + len(function.spent), limits.pods),
        Need.HEADROOM: headroom_pods(function, limits, now),
        Need.TRIAL: 1 + len(function.spent) if function.needs_trial else 0,
    }


def shortfall(function: FunctionState, limits: Limits, now: float) -> Shortfall | None:
    """The loads to start now, for the most urgent need that has any."""
    if function.target is None:
        return None
    loading = len(function.loading)
    for need, desired in desired_pods(function, limits, now).items():
        wanted = desired - function.up_to_date
        if wanted <= loading or function.backoff.paused(now, for_callers=need is Need.CALLERS):
            continue
        # A revision that may be broken is tried on one pod before it costs more.
        cautious = need.background or function.backoff.failures
        cautious = cautious and not any(map(function.vouches_for_target, function.serving))
        if (missing := min(wanted, 1 if cautious else limits.loads) - loading) > 0:
            return Shortfall(need, missing)
    return None
