"""Which idle pod a function gets, so that its pods are on different nodes and in different zones."""

from collections import Counter
from collections.abc import Iterable, Mapping

from controller.core.function.state import FunctionState
from controller.core.node import NodeState
from controller.core.pod.occupancy import Empty
from controller.core.pod.state import PodState
from controller.core.pool.state import Need
from controller.records import Package


def best_pod(
    function: FunctionState,
    need: Need,
    package: Package,
    pods: Iterable[PodState],
    nodes: Mapping[str, NodeState],
) -> PodState | None:
    """An up-to-date one, and the oldest among equals. For a caller, speed comes before spread."""
    staying = [item.pod.observed.node for item in (*function.serving, *function.loading) if not item.outdated]
    in_node, in_zone = (
        Counter(staying),
        Counter(nodes[name].observed.zone for name in staying if name in nodes),
    )

    def rank(pod: PodState) -> tuple[int, ...]:
        staged = pod.occupancy.staged if isinstance(pod.occupancy, Empty) else ""
        node = nodes[pod.observed.node].observed
        slow, crowding = [staged != package.digest], [in_node[node.name], in_zone[node.zone]]
        return bool(pod.outdated), *(crowding + slow if need.background else slow + crowding), bool(staged)

    return min(pods, key=rank, default=None)


def spread(function: FunctionState) -> None:
    """Pods that are kept however idle would stay together for good, as after a drain. So one moves."""
    if max(function.plan.target, function.spec.retain_pods) < 2 or function.replacements or function.loading:
        return
    pods = [item.pod for item in function.serving]
    nodes = {pod.observed.node for pod in pods}
    elsewhere = any(pod.observed.node not in nodes and not pod.outdated for pod in function.pool.ready)
    if len(pods) > len(nodes) == 1 and elsewhere:
        pods[0].work.crowded = True
        pods[0].touch()
