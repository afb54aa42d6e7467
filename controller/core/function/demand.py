"""How many pods of the wanted revision a function should have, and why. Every load starts from here."""

import math

from controller.core.function.state import FunctionState
from controller.core.pool.state import Need, Shortfall
from controller.core.revision import MAX_TRIES

STALE_LOAD = 10.0  # seconds, at least, for which a load of an earlier revision holds the next one back


def headroom_pods(function: FunctionState, now: float) -> int:
    """Enough for the leases that are held and for `warmpool/headroom` more, while the function is in use."""
    spec = function.spec
    if not spec.headroom or not (function.leases or now < function.last_used + function.idle_timeout):
        return 0
    if function.published:  # we do not see its leases, so each pod that routers know counts as full
        pods = (
            function.pod_count - len(function.unpublished) + math.ceil(spec.headroom / spec.requests_per_pod)
        )
    else:
        pods = math.ceil((function.peak_leases + spec.headroom) / spec.requests_per_pod)
    return min(pods, function.most_pods)


def desired_pods(function: FunctionState, now: float) -> dict[Need, int]:
    """For each need, the number of up-to-date pods that would meet it. The function gets the largest."""
    plan, most, current, spent = function.plan, function.most_pods, function.up_to_date, len(function.spent)
    callers, to_replace = min(len(function.waiters), function.leases_left), function.unreplaced
    departing = sum(item.departing and item.new is None for item in function.replacements)
    return {
        Need.CALLERS: current + min(math.ceil(callers / function.spec.requests_per_pod), function.room),
        Need.REDEPLOY: 1 if to_replace and not function.serving else 0,
        Need.DEPARTURE: min(current + departing, most),
        Need.REPLACEMENT: min(current + to_replace, most),
        Need.TIMER: min(plan.timer and 1 + spent, most),
        Need.PROVISIONED: min(plan.ahead and plan.ahead + spent, most),
        Need.HEADROOM: headroom_pods(function, now),
        Need.TRIAL: 1 + spent if function.needs_trial(now) and not function.rolled_back else 0,
        Need.KEEP_WARM: int(function.kept_warm and function.rhythm.due),
    }


def shortfall(function: FunctionState, now: float) -> Shortfall | None:
    """The loads to start now, for the most urgent need that has any."""
    if function.at_rest:
        return None
    revision, loading, up_to_date = function.wanted, _awaited_loads(function, now), function.up_to_date
    for need, desired in desired_pods(function, now).items() if function.can_load else ():
        lacking = desired - up_to_date
        if lacking <= loading or revision.paused(now, for_callers=need is Need.CALLERS):
            continue
        # A revision that may be broken is tried on one pod before it costs more.
        cautious = need.background or revision.failures or revision.mishaps >= MAX_TRIES
        cautious = cautious and not any(item.vouches_for(revision) for item in function.serving)
        if (missing := min(lacking, 1 if cautious else function.most_loads) - loading) > 0:
            return Shortfall(need, missing)
    retry = function.rolled_back and function.needs_trial(now) and not function.loading
    return Shortfall(Need.TRIAL, 1) if retry and not function.target.paused(now, for_callers=False) else None


def _awaited_loads(function: FunctionState, now: float) -> int:
    """Not the next try of a failed target, and not for long an overtaken load, which may hang."""
    if not function.loading:
        return 0
    patience = max(STALE_LOAD, 2 * (function.load_seconds or 0))
    return sum(
        item.revision is function.wanted
        or item.pod.shared
        or (item.revision is not function.target and now < item.began + patience)
        for item in function.loading
    )
