"""Finds silent pods and nodes in seconds, where Kubernetes takes most of a minute.

Each second it tries one pod of each node, and the pods whose call or load is slow.
"""

import asyncio
import random
from collections.abc import Iterable, Iterator

from controller.core.events import node as node_events
from controller.core.node import NodeState
from controller.core.pod.state import Phase, PodState
from controller.leader.context import Context
from controller.leader.node.connections import FIRST_TRY, SECOND_TRY, answers, reaches_api_server
from shared import labels, logs

log = logs.Log(__name__)

ROUND, NODES_PER_ROUND = 0.25, 16
EVERY = SLOW = 1.0  # seconds
MORE_TRIES = 3  # where only some pods of a node are silent, which more often means that it is overloaded
MOST_NEIGHBOURS, MOST_WITNESSES = 256, 10
LEAST_WITNESSES = 2  # that must answer, or the fault is our own. One may be on our own node


class Silence:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._nodes = context.state.nodes
        self._tried: dict[NodeState, float] = {}
        self._trying: set[NodeState] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while not self._context.state.settings.enable_istio:  # where our own sidecar takes any connection
                await asyncio.sleep(ROUND)
                now = self._context.clock()
                self._tried = {node: self._tried.get(node, 0) for node in self._nodes.values() if node.pods}
                due = [
                    node for node, at in self._tried.items() if now >= at + EVERY and node not in self._trying
                ]
                slow = set(self._slow_pods(now)) if due else set()
                suspected = {pod.observed.node for pod in slow}
                due.sort(key=lambda node: (node.observed.name not in suspected, self._tried[node]))
                for node in due[:NODES_PER_ROUND]:
                    self._tried[node] = now
                    some = random.sample(list(node.pods), min(len(node.pods), MOST_NEIGHBOURS))
                    if pods := _in_reach(pod for pod in slow if pod in node.pods) or _in_reach(some):
                        self._trying.add(node)
                        tasks.create_task(self._try(node, random.choice(pods)))

    def _slow_pods(self, now: float) -> Iterator[PodState]:
        functions = self._context.state.functions.values()
        for function in [item for item in functions if item.leases or item.loading or item.outdated]:
            yield from (item.pod for item in function.outdated if item.pod.holding.silent)
            yield from (item.pod for item in function.loading if now > item.began + SLOW)
            for item in function.serving if function.leases else ():
                if item.leases.began_before(now - SLOW, item.function):
                    yield item.pod

    async def _try(self, node: NodeState, pod: PodState) -> None:
        if await answers(pod.observed.ip, labels.FETCHER_PORT, SECOND_TRY if node.silent else FIRST_TRY):
            self._context.apply(node_events.heard, pod)
        elif not node.silent:
            self._context.apply(node_events.missed, node)
            await self._investigate(node, pod)
        self._trying.remove(node)

    async def _investigate(self, node: NodeState, suspect: PodState) -> None:
        """Witnesses are on other nodes or, if there are none, on the same."""
        neighbours = list(dict.fromkeys([suspect, *_in_reach(node.pods)]))[:MOST_NEIGHBOURS]
        others = [
            other for other in self._nodes.values() if other is not node and other.pods and not other.silent
        ]
        chosen = (_in_reach(other.pods) for other in random.sample(others, min(len(others), MOST_WITNESSES)))
        witnesses = [random.choice(pods) for pods in chosen if pods]
        witnesses = witnesses or neighbours[1:] or neighbours
        asked = list(dict.fromkeys([*neighbours, *witnesses]))
        connected, heard = await asyncio.gather(reaches_api_server(self._context.caches), _heard(asked))
        if not connected or len(heard.intersection(witnesses)) < min(LEAST_WITNESSES, len(witnesses)):
            return
        for _ in range(0 if (whole_node := heard.isdisjoint(neighbours)) else MORE_TRIES):
            heard |= await _heard([pod for pod in neighbours if pod not in heard])
        if silent := [pod for pod in _in_reach(neighbours) if pod not in heard and not pod.holding.silent]:
            log.warning("pods are silent", node=node.observed.name, pods=len(silent), all=whole_node)
            self._context.apply(node_events.fell_silent, silent, whole_node)


async def _heard(pods: list[PodState]) -> set[PodState]:
    replies = await asyncio.gather(
        *(answers(pod.observed.ip, labels.FETCHER_PORT, SECOND_TRY) for pod in pods)
    )
    return {pod for pod, reply in zip(pods, replies, strict=True) if reply}


def _in_reach(pods: Iterable[PodState]) -> list[PodState]:
    """Those that a leader has been able to reach."""
    return [
        pod
        for pod in pods
        if pod.observed.ready and pod.phase not in (Phase.NEW, Phase.GONE) and pod.observed.term
    ]
