"""Nodes that leave or go silent, and requests to evict a pod."""

from collections.abc import Collection

from controller.causes import Cause, RetireReason
from controller.core.function import problems
from controller.core.node import NodeState
from controller.core.pod.specialization import State
from controller.core.pod.state import Phase, PodState
from controller.core.state import LeaderState
from controller.records import Node
from controller.records.pod import SAFE_TO_EVICT

BLOCKED_MOVE_GRACE = 30.0  # how long an eviction is held up for a pod that cannot be replaced
GIVEN_UP = 300.0  # seconds without a request, after which the next is of another drain


def seen(state: LeaderState, now: float, observed: Node) -> None:
    node = state.node(observed.name)
    if observed.taints != node.observed.taints:
        node.born_leaving.clear()
    node.observed = observed
    _touch_pods(node)


def removed(state: LeaderState, now: float, name: str) -> None:
    """It is forgotten with its last pod."""
    seen(state, now, Node(name, taints=frozenset([Node.NOT_READY, Node.DELETED])))
    if not state.nodes[name].pods:
        del state.nodes[name]


def _touch_pods(node: NodeState) -> None:
    for pod in node.pods:
        pod.touch()


def heard(state: LeaderState, now: float, pod: PodState) -> None:
    """It has answered, and so has its node."""
    if pod.phase is Phase.GONE:  # meanwhile, so its address may have led anywhere
        return
    node = state.node(pod.observed.node)
    for back in node.pods if node.silent else [pod] if pod.holding.silent else ():
        back.holding.silent = False
        if back.active:
            state.pool(back.observed.environment).namespace.gave_way.discard(back)
        back.touch(functions_too=True)
    node.silent = False


def missed(state: LeaderState, now: float, node: NodeState) -> None:
    node.missed_at = now


def fell_silent(state: LeaderState, now: float, pods: Collection[PodState], whole_node: bool) -> None:
    """They are of one node. Their calls hang, and leave their places to calls that other pods can take."""
    for pod in pods:
        pod.holding.silent = True
        pod.touch(functions_too=True)
        abandon_loads(state, now, pod)
        if pod in (namespace := state.pool(pod.observed.environment).namespace).used:
            namespace.gave_way.add(pod)
        for function, item in state.functions_in(pod):
            item.leases.set_aside()
            function.unsettled_at = function.lost_pod_at = now
        if whole_node and (node := state.nodes.get(pod.observed.node)) and not node.silent:
            node.silent = True
            _touch_pods(node)


def abandon_loads(state: LeaderState, now: float, pod: PodState) -> None:
    """Their callers get another pod, and nobody is blamed."""
    for function, item in state.functions_in(pod):
        if item.state is State.LOADING:
            function.retire(item, RetireReason.SILENT, now)


def eviction_asked(state: LeaderState, now: float, pod: PodState) -> str:
    """Starts the pod's departure, and says why it must stay for now. Empty if it may be evicted.

    Anyone can ask, so this only ever has a replacement loaded. It is the evictor who ends a pod early.
    """
    environment = state.pool_or_blank(pod.observed.environment).environment
    evictable = environment and environment.annotations.get(SAFE_TO_EVICT) == "true"
    useless = pod.phase is Phase.GONE or pod.outdated is RetireReason.SILENT or not pod.observed.ready
    if evictable or useless or not state.settings.disruption_budgets:
        return ""
    if not pod.evicted_at or now > max(pod.work.eviction_asked_at, pod.first_seen) + GIVEN_UP:
        pod.evicted_at = int(now)
        pod.touch()
    pod.work.eviction_asked_at = now
    deadline = pod.evicted_at + state.settings.drain_timeout
    plain = [item for item in pod.specializations if not item.function.streaming]  # whose calls have an end
    if not pod.active:
        calls = (item.leases.last_deadline for item in plain if item.leases.any)
        busy_until = max([min(pod.busy_until(), deadline), pod.work.keep_until, *calls])
        return "its calls have not ended" if now < busy_until else ""
    if now < deadline and any(item.holds_stream for item in pod.specializations):
        return "it has an open websocket or stream"
    serving = (function for function, item in state.functions_in(pod) if item.state is State.SERVING)
    obstacles = filter(None, (problems.for_rollout(function, now) for function in serving))
    if not pod.used or any(item.cause is not Cause.CONTAINER for item in obstacles):  # which may be just slow
        deadline = min(deadline, pod.evicted_at + BLOCKED_MOVE_GRACE)
    if now < deadline:
        return "its replacement is not ready"
    early = any(item.leases.began_before(deadline, item.function) for item in plain)
    return "its calls have not ended" if early else ""
