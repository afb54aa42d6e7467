"""Gives ready pods to the functions that lack them, in turns, so that no burst starves another function."""

import math
from collections.abc import Collection
from itertools import islice

from controller.causes import RetireReason
from controller.core.function import demand, keep, placement
from controller.core.function.state import FunctionState
from controller.core.pod.specialization import Specialization
from controller.core.pod.state import PodState
from controller.core.pool.state import Need, Pool
from controller.core.state import LeaderState, Load
from shared import labels
from shared.sockets import host_port


def loadable(state: LeaderState, pool: Pool, need: Need = Need.CALLERS) -> Collection[PodState]:
    """Without the Lease, only pods whose fetcher would tell a later leader of the load."""
    if state.stopping or pool.no_room(need):
        return ()
    return pool.ready if state.may_claim else [pod for pod in pool.ready if pod.holding.fence]


def can_load_now(state: LeaderState, pool: Pool, need: Need) -> bool:
    # Until it is called, an edited function may not take the half of the stock that other callers need.
    reserved = math.ceil(pool.stock / 2) if need is Need.REDEPLOY and not pool.shared else 0
    return not need.background and len(loadable(state, pool)) > reserved


def make_room(state: LeaderState, function: FunctionState, now: float) -> None:
    """For a caller in a full namespace. Pods that nobody is using give way, if that helps."""
    namespace = function.pool.namespace
    if not (function.pool.no_room() and function.room and function.can_load):
        return
    pods = sorted(
        (pod for pod in namespace.used if pod.sole and pod.active), key=lambda pod: pod.observed.uid
    )
    expendable = [pair for pod in pods for pair in state.functions_in(pod) if keep.is_expendable(*pair)]
    needed = namespace.taken - state.settings.namespace_pod_limit + 1
    if len(expendable) >= needed:
        for owner, item in sorted(expendable, key=lambda pair: (pair[1].reserve, not pair[0].kept_warm))[
            :needed
        ]:
            owner.retire(item, RetireReason.GAVE_WAY, now)
            namespace.gave_way.add(item.pod)
        function.pool.touch_neighbours()


def urgent_loads(state: LeaderState, pool: Pool, now: float) -> None:
    _repay_overtaken(state, pool, now)
    for need in (Need.CALLERS, Need.REDEPLOY):
        passed_over = 0
        while len(pool.queues[need]) > passed_over and can_load_now(state, pool, need):
            passed_over = 0 if _take_turn(state, pool, need, now) else passed_over + 1
    _repay_overtaken(state, pool, now)


def _repay_overtaken(state: LeaderState, pool: Pool, now: float) -> None:
    """Cold starts could take each pod that is started for a replacement, and hold that up for good. So once
    a caller has overtaken it, a departure gets the next pod. Any other does when its own is long overdue."""
    need = pool.next_replacement
    if need is None:
        pool.overtaken_at = math.inf
        return
    patience = 0 if need is Need.DEPARTURE else 2 * pool.refill + 1
    owed = now >= pool.overtaken_at + patience and state.may_claim
    if owed and any(not pod.outdated for pod in loadable(state, pool, need)):
        _take_turn(state, pool, need, now)


def background_load(state: LeaderState, now: float) -> None:
    """One: a departure, or else the most urgent need in the namespace whose turn is the longest ago."""
    turns: dict[str, float] = {}
    for key, pool in state.pools.items():
        turns[key.namespace] = max(turns.get(key.namespace, 0), pool.background_at)
    latest = max(turns, key=turns.__getitem__, default="")  # which does not go first twice in a row
    candidates = [
        (
            (
                need is not Need.DEPARTURE or key.namespace == latest,
                turns[key.namespace],
                urgency,
                pool.background_at,
            ),
            pool,
            need,
        )
        for key, pool in state.pools.items()
        if pool.has_pod_for_background
        for urgency, need in enumerate(Need)
        if need.background and pool.queues[need] and not pool.no_room(need)
    ]
    if candidates and state.may_claim:  # without the API server, callers need every pod that is left
        _, pool, need = min(candidates, key=lambda candidate: candidate[0])
        pool.background_at = now
        _take_turn(state, pool, need, now)
        pool.touch()


def _take_turn(state: LeaderState, pool: Pool, need: Need, now: float) -> bool:
    """The first in the queue goes to its end. False if no ready pod suits it."""
    uid, _ = pool.queues[need].popitem(last=False)
    function = state.functions[uid]
    shortfall, suited = demand.shortfall(function, now), True
    if shortfall and shortfall.need is need:
        suited = _load(state, function, need, now)
    pool.enqueue(uid, demand.shortfall(function, now))
    return suited


def _load(state: LeaderState, function: FunctionState, need: Need, now: float) -> bool:
    spec, pool, revision = (
        function.spec,
        function.pool,
        function.target if need is Need.TRIAL else function.wanted,
    )
    inputs = revision.inputs
    assert inputs
    suitable = (pod for pod in loadable(state, pool, need) if pod.accepts(inputs))
    pod = placement.best_pod(function, need, inputs.package, suitable, state.nodes)
    if pod is None or (pod.shared and any(item.pod is pod for item in function.loading)):
        return False
    assert pod.environment
    waiter = next(islice(function.waiters, len(function.loading) * spec.requests_per_pod, None), None)
    pod.take(now)
    item = Specialization(
        pod, spec, revision, inputs.function.generation, host_port(pod.holding.host, labels.RUNTIME_PORT), now
    )
    install(function, item, now)
    pool.index(pod)
    overtakes = pool.next_replacement and not need.background
    pool.overtaken_at = min(pool.overtaken_at, now) if overtakes else math.inf
    if not (pod.shared or need.background):
        pool.demand, function.cold_started_at = pool.demand.claimed(now), now
        pool.bursts.note(waiter.since if waiter else now, pool.refill)
    state.effects.load(Load(item, inputs, pod.environment, need, waiter))
    return True


def install(function: FunctionState, item: Specialization, now: float) -> None:
    previous = function.by_address.get(item.address)
    if previous and previous.pod is not item.pod:  # its address has passed to this pod, so it is dead
        previous.pod.bury(RetireReason.DELETED, function.settings, now)
    function.add(item)
