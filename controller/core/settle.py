"""Draws the consequences of an event. It visits only what is on the agenda, and always in one order."""

from controller.causes import DEPARTURES, RetireReason
from controller.core import dispatch
from controller.core.function import demand, probation, problems, replacement
from controller.core.function.state import FunctionState
from controller.core.pod.specialization import Specialization
from controller.core.pod.state import Phase, PodState, Retirement
from controller.core.pool.state import Pool
from controller.core.state import LeaderState
from controller.records import Node


def settle(state: LeaderState, now: float) -> None:
    agenda, effects = state.agenda, state.effects
    changed: dict[FunctionState, None] = {}
    while agenda:
        for pod, reason in agenda.take(Retirement):
            effects.retired(pod, reason)
        for pod in agenda.take(PodState):
            _index_pod(state, pod)
            effects.pod_changed(pod, max(0, pod.write_after - now))
        for item in agenda.take(Specialization):
            if (owner := state.functions.get(item.function.uid)) and item in owner.specializations:
                replacement.review(owner, item)
                owner.touch()
        lacking: dict[Pool, None] = {}
        for function in agenda.take(FunctionState):
            _judge(state, function, now)
            replacement.advance(function, now)
            _answer_waiters(state, function, now)
            if _ask_for_pods(state, function, now):
                lacking[function.pool] = None
            changed[function] = None
        for pool in agenda.take(Pool):
            lacking[pool] = None
            effects.pool_changed(pool)
        for pool in lacking:
            dispatch.urgent_loads(state, pool, now)
    for function in changed:
        effects.function_changed(function)


def _index_pod(state: LeaderState, pod: PodState) -> None:
    pool, node = state.pool(pod.observed.environment), state.node(pod.observed.node)
    if pod.phase is Phase.GONE:
        node.pods.pop(pod, None)
        node.born_leaving.discard(pod)
        node.silent &= bool(node.pods)  # or nothing would ever say that it is back
        if not node.pods and Node.DELETED in node.observed.taints:
            del state.nodes[node.observed.name]
    else:
        node.pods[pod] = None
    if pod.active and pod.phase is not Phase.INHERITED:
        reason = replacement.why_pod_is_outdated(pod, pool, node)
        if reason is not pod.outdated:
            pod.outdated = reason
            state.agenda.mark(*pod.specializations)
        waits_there = reason is RetireReason.SILENT and not pod.used  # see `sizing`
        if reason in (*DEPARTURES, RetireReason.TIMED_OUT) and pod.takes_loads and not waits_there:
            pod.spare = True  # so that its ReplicaSet makes another elsewhere
    pool.index(pod)
    if (item := pod.sole) and pod.active:
        state.own_pods[item.address] = item
    elif item and pod.phase is Phase.GONE and state.own_pods.get(item.address) is item:
        del state.own_pods[item.address]


def _judge(state: LeaderState, function: FunctionState, now: float) -> None:
    last_good, was_rolled_back = function.last_good, function.rolled_back
    if probation.advance(function, now):
        replacement.review_all(function, now)
        function.unsettled_at = now
        function.touch()  # a revision that has loaded already may be due for its verdict
    if function.last_good is not last_good:  # which their records must say
        for item in function.serving:
            item.pod.touch()
    if function.rolled_back and not was_rolled_back and not function.unresolved and function.target.problem:
        state.effects.rolled_back(function, function.target.problem)


def _answer_waiters(state: LeaderState, function: FunctionState, now: float) -> None:
    for waiter in list(function.waiters) if function.can_lend else ():
        if item := function.lend(waiter.caller, now, fresh=waiter.fresh):
            del function.waiters[waiter]
            waiter.answer(item.address)
        elif not function.can_lend:
            break
    if len(function.waiters) > len(function.loading) * function.spec.requests_per_pod:
        dispatch.make_room(state, function, now)
    if function.waiters and not function.loading and (problem := problems.dead_end(function, now)):
        function.refuse_waiters(problem, only_fresh=function.can_lend_later)
        function.note_refusal(problem, now)


def _ask_for_pods(state: LeaderState, function: FunctionState, now: float) -> bool:
    """A pool that can give a pod at once is not reconciled first, since a caller waits."""
    pool, shortfall = function.pool, demand.shortfall(function, now)
    changed = pool.enqueue(function.spec.uid, shortfall)
    if (
        changed
        and pool.environment
        and not (shortfall and dispatch.can_load_now(state, pool, shortfall.need))
    ):
        pool.touch()
    return shortfall is not None
