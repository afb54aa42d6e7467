"""Spends the `--keep-warm` budget: one pod for each of the idle functions whose callers it saves the most.

A function that is chosen keeps its last pod, or has one loaded. So where pods are scarce, a regular
caller's is let go, and is loaded again just ahead of it.
"""

import math
from collections import Counter
from collections.abc import Iterable

from controller.causes import Cause
from controller.core.function import keep, schedule
from controller.core.function.state import FunctionState
from controller.core.pool.state import Namespace, Pool
from controller.settings import Settings

SUGGESTED = 20  # without a budget, the status says what this one would have saved
HORIZON = 60.0  # seconds ahead, unless a load takes longer
LEAST_CHANCE = 0.2  # of a call in that time, to be worth a load
INCUMBENT = 2  # how much more a function must be worth to take another's place, since that costs a load
ONE_NAMESPACE = 0.75  # of the budget, as long as another can use the rest


def appraise(function: FunctionState, now: float) -> None:
    if function.waiters and function.rhythm.chosen and not function.settings.keep_warm:
        return  # a budget would have saved this cold start, which is counted as it ends
    has_timed_out = -math.inf < function.last_used + function.idle_timeout <= now
    wanted = has_timed_out and _may_be_kept(function, now)
    function.rhythm.worth = _worth(function, now - function.last_used, now) if wanted else 0


def _may_be_kept(function: FunctionState, now: float) -> bool:
    at_work = function.waiters or any(keep.idle_at(function, item) is None for item in function.serving)
    loads = function.can_load and not function.wanted.problem
    own_pod = not (function.pool.shared or function.spec.once_only)
    return loads and own_pod and not at_work and not keep.pods_asked_for(function, now)


def _worth(function: FunctionState, idle: float, now: float) -> float:
    load = function.load_seconds or 1  # unknown for a pod that was adopted
    horizon = max(HORIZON, schedule.lead_time(1, function.settings.refresh_rate, function.pool.refill, load))
    rhythm, chance = function.rhythm, function.rhythm.chance(idle, horizon)
    rhythm.due = rhythm.pauses > 0 and not rhythm.load_failed and chance >= LEAST_CHANCE
    if function.kept_warm and (function.loading or any(keep.lingers(item, now) for item in function.serving)):
        return math.inf  # its pod would stay anyway
    if function.serving or (rhythm.chosen and not function.settings.keep_warm):  # or it would be serving
        return INCUMBENT * chance * load / horizon
    return chance * load / horizon if rhythm.due else 0


def choose(functions: Iterable[FunctionState], settings: Settings) -> list[FunctionState]:
    """Among those that have been appraised. Gives those that may have to gain or lose a pod."""
    budget = settings.keep_warm or SUGGESTED
    appraised = [function for function in functions if function.rhythm.worth or function.rhythm.chosen]
    kept = Counter(function.pool.namespace for function in appraised if function.serving)
    rooms = {place: _room(place, kept[place], settings) for place in {f.pool.namespace for f in appraised}}
    taken: Counter[Namespace] = Counter()
    first: list[FunctionState] = []
    later: list[FunctionState] = []
    for function in sorted(appraised, key=lambda function: -function.rhythm.worth):
        place = function.pool.namespace
        if function.rhythm.worth and taken[place] < rooms[place]:
            taken[place] += 1
            (first if taken[place] <= max(1, ONE_NAMESPACE * budget) else later).append(function)
    chosen = set([*first, *later][:budget])
    changed = [f for f in appraised if f.rhythm.chosen != (f in chosen) or (f.serving and f not in chosen)]
    for function in changed:
        function.rhythm.chosen = function in chosen
    return changed


def _room(namespace: Namespace, kept: int, settings: Settings) -> float:
    """What its callers and its pools leave. It has `kept` such pods now."""
    pools, limit = namespace.pools.values(), settings.namespace_pod_limit
    if any(map(_lacks_room, pools)):
        return kept // 2  # at each sweep, until there is room again
    stock = sum(pool.asked.pods - pool.surge for pool in pools)
    return limit - max(stock, limit // 4, 1) - (namespace.taken - kept) if limit else math.inf


def _lacks_room(pool: Pool) -> bool:
    """If no node has ever fitted its pods, it is more likely to ask for one that does not exist."""
    cause = pool.problem and pool.problem.cause
    has_fitted = (
        pool.working and pool.environment and pool.working.runtime_hash == pool.environment.runtime_hash
    )
    return cause is Cause.QUOTA or (cause is Cause.SCHEDULING and bool(has_fitted))
