"""All that one leader knows, and what it can ask of the world."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from controller.causes import RetireReason
from controller.core.agenda import Agenda
from controller.core.function import evidence
from controller.core.function.state import FunctionState, Waiter
from controller.core.node import NodeState
from controller.core.pod.actions import Situation
from controller.core.pod.specialization import Specialization, State
from controller.core.pod.state import PodState
from controller.core.pool import refills
from controller.core.pool.nudges import Nudges
from controller.core.pool.state import Namespace, Need, Pool
from controller.core.resolve import ResolvedFunction
from controller.problem import Problem
from controller.records import Environment, Function, Key, Node
from controller.records.failure import PodFailure
from controller.settings import Settings


@dataclass(frozen=True, slots=True)
class Load:
    specialization: Specialization
    inputs: ResolvedFunction
    environment: Environment  # the one that the pod was made for
    need: Need
    waiter: Waiter | None  # the call that it is for, if any


class Effects(Protocol):
    """None of these may change the state before it returns."""

    def holds_lease(self) -> bool:
        """Whether nobody else can be leading."""

    def load(self, load: Load) -> None:
        """Ends in `events.load.succeeded` or `failed`."""

    def pod_changed(self, pod: PodState, delay: float) -> None:
        """`pod.actions.next_action` may have something new to say."""

    def pool_changed(self, pool: Pool) -> None: ...

    def function_changed(self, function: FunctionState) -> None: ...

    def overdue(self, item: Specialization) -> None:
        """A lease has ended at the timeout. Unless its node is to blame, `events.health` is told so."""

    def failed(self, function: FunctionState, failure: PodFailure) -> None:
        """It has crashed or hung."""

    def rolled_back(self, function: FunctionState, problem: Problem) -> None: ...

    def retired(self, pod: PodState, reason: RetireReason) -> None: ...


@dataclass(eq=False)
class LeaderState:
    settings: Settings
    term: str
    effects: Effects
    handed_over: Mapping[str, int] | None = None  # the calls in each pod, if the last leader has said
    agenda: Agenda = field(default_factory=Agenda)
    pods: dict[str, PodState] = field(default_factory=dict)  # by the pod's UID
    pools: dict[Key, Pool] = field(default_factory=dict)
    functions: dict[str, FunctionState] = field(default_factory=dict)  # by the Function's UID
    # The UIDs in `functions` of a Function's versions: by its own UID, and then by the version's name
    versions: dict[str, dict[str, str]] = field(default_factory=dict)
    own_pods: dict[str, Specialization] = field(default_factory=dict)  # by address, the latest there
    namespaces: dict[str, Namespace] = field(default_factory=lambda: defaultdict(Namespace))
    namespace_uids: dict[str, str] = field(default_factory=dict)  # of those where pools run
    nodes: dict[str, NodeState] = field(default_factory=dict)  # "" has the pods that are on none yet
    nudges: Nudges = field(default_factory=Nudges)
    stopping: bool = False

    @property
    def may_claim(self) -> bool:
        return self.effects.holds_lease() and not self.stopping

    def pod_key(self, uid: str) -> Key:
        return pod.observed.key if (pod := self.pods.get(uid)) else Key("", uid)

    def function_key(self, uid: str) -> Key:
        return self.functions[uid].spec.key if uid in self.functions else Key("", uid)

    def pool(self, key: Key) -> Pool:
        """Creates it if need be."""
        if key not in self.pools:
            self.pools[key] = Pool(key, self.namespaces[key.namespace], self.settings, self.agenda)
        return self.pools[key]

    def node(self, name: str) -> NodeState:
        """Creates it if need be."""
        if name not in self.nodes:
            self.nodes[name] = NodeState(Node(name))
        return self.nodes[name]

    def pool_or_blank(self, key: Key) -> Pool:
        return self.pools.get(key) or Pool(key, Namespace(), self.settings, self.agenda)

    def function(self, spec: Function) -> FunctionState:
        """Creates it if need be."""
        if spec.uid not in self.functions:
            self.functions[spec.uid] = self.function_or_blank(spec)
            if version := spec.version:
                self.versions.setdefault(version.function_uid, {})[version.name] = spec.uid
        return self.functions[spec.uid]

    def function_or_blank(self, spec: Function) -> FunctionState:
        return self.functions.get(spec.uid) or FunctionState(spec, self.pool_or_blank(spec.environment))

    def forget_function(self, function: FunctionState) -> None:
        spec, version = function.spec, function.spec.version
        del self.functions[spec.uid]
        if version and self.versions.get(version.function_uid, {}).get(version.name) == spec.uid:
            del self.versions[version.function_uid][version.name]
            if not self.versions[version.function_uid]:
                del self.versions[version.function_uid]

    def functions_in(self, pod: PodState) -> list[tuple[FunctionState, Specialization]]:
        found = ((self.functions.get(item.function.uid), item) for item in pod.specializations)
        return [(function, item) for function, item in found if function and item in function.specializations]

    def waiting_calls(self, pool: Pool) -> int:
        functions = map(self.functions.get, list(pool.queues[Need.CALLERS]))
        return sum(len(function.waiters) for function in functions if function)

    def awaited_load(self, pod: PodState) -> Specialization | None:
        """The load into a function's own pod, while a caller waits for that function."""
        item = pod.sole
        loading = item and item.state is State.LOADING
        return item if item and loading and self.functions[item.function.uid].waiters else None

    def _claim_waits(self, pod: PodState, pool: Pool, now: float) -> bool:
        item = None if pod.observed.claimed or self.stopping else self.awaited_load(pod)
        if not (item and now < item.began + refills.LONGEST_WAIT and refills.can_wait(pool)):
            return False
        return (
            sum(bool(self.awaited_load(other)) for other in self.node(pod.observed.node).pods)
            >= refills.BURST
        )

    def situation(self, pod: PodState, now: float) -> Situation:
        pool = self.pool_or_blank(pod.observed.environment)
        failed = self.functions.get(pod.failure.uid) if pod.failure else None
        node = self.nodes.get(pod.observed.node)
        leaving = pod.evicted_at or (node and node.observed.taints)
        return Situation(
            self.settings,
            self.term,
            may_hold=pool.may_hold(pod),
            kept=failed is not None and not leaving and evidence.is_kept(failed, pod, now),
            annotations=pool.environment.annotations if pool.environment else {},
            namespace_uid=self.namespace_uids.get(pod.observed.key.namespace, ""),
            claim_after=now + refills.LOOK_EVERY if self._claim_waits(pod, pool, now) else 0,
        )
