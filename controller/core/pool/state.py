"""The idle pods of one Environment, and the functions that wait for one."""

import enum
import math
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.causes import Cause, RetireReason
from controller.core.agenda import Agenda
from controller.core.pod.state import Phase, PodState
from controller.core.pool.forecast import Bursts, Demand, Size
from controller.core.pool.update import Stage, Update
from controller.problem import Owner, Problem
from controller.records import Environment, Key
from controller.settings import Settings


class Need(enum.StrEnum):
    """What a function wants a pod for. The most urgent comes first."""

    CALLERS = "callers"
    REDEPLOY = "redeploy"  # an `immediate` edit has left a warm function with no pod
    DEPARTURE = "departure"  # a replacement for a pod that must leave its node
    REPLACEMENT = "replacement"
    TIMER = "timer"
    PROVISIONED = "provisioned"
    HEADROOM = "headroom"
    TRIAL = "trial"  # to find out whether a `safe` function loads
    KEEP_WARM = "keep-warm"  # its next call is likely to come soon

    @property
    def background(self) -> bool:
        """Such loads go at a bounded rate, and only into pods that the pool has made for them."""
        return self not in (Need.CALLERS, Need.REDEPLOY)

    @property
    def replaces(self) -> bool:
        return self in (Need.DEPARTURE, Need.REPLACEMENT)


class Shortfall(NamedTuple):
    need: Need
    pods: int


class Request(NamedTuple):
    """What a pool asks for of the pods that its namespace may have."""

    pods: int = 0
    for_callers: bool = False
    for_background: bool = False


@dataclass(eq=False, slots=True)
class Namespace:
    """What the pools of one namespace share."""

    pools: dict[Key, "Pool"] = field(default_factory=dict)  # those that have an Environment
    used: set[PodState] = field(default_factory=set)
    gave_way: set[PodState] = field(default_factory=set)  # those of them that are leaving room for callers
    failed: list[PodState] = field(default_factory=list)  # the latest, which may be kept for their logs

    @property
    def taken(self) -> int:
        return len(self.used) - len(self.gave_way)


@dataclass(eq=False, slots=True)
class Pool:
    key: Key
    namespace: Namespace
    settings: Settings
    agenda: Agenda
    environment: Environment | None = None
    working: Environment | None = None  # its latest edit from which a pod has become ready
    ignored: tuple[str, ...] = ()  # a message for each of its settings that is ignored
    known_since: float = 0  # to this leader
    template_hash: str = ""  # only its pods are held
    update: Update = field(default_factory=Update)

    members: dict[PodState, None] = field(default_factory=dict)  # in a ReplicaSet, and the spares
    ready: OrderedDict[PodState, None] = field(default_factory=OrderedDict)  # can be loaded, oldest first
    # The UIDs of the functions that lack pods, each with how many. They get one per turn.
    queues: dict[Need, OrderedDict[str, int]] = field(
        default_factory=lambda: {need: OrderedDict() for need in Need}
    )
    background_at: float = 0  # when its last background load began
    overtaken_at: float = math.inf  # when a caller first took a pod while a replacement waited for one

    size: Size | None = None  # the stock of idle pods for callers
    waited_at: float = -math.inf  # when a caller was last seen waiting for one
    surge: int = 0  # pods on top of those, for loads that nobody waits for
    refilling: int = 0  # the part of the surge that stands in for pods that callers have taken
    standing_in: int = 0  # the part that stands in for idle pods on silent nodes
    asked: Request = field(default_factory=Request)
    limited: Problem | None = None  # the operator's limit that has cut its stock
    demand: Demand = field(default_factory=Demand)
    bursts: Bursts = field(default_factory=Bursts)
    refill: float = 2.0  # seconds from a pod's creation until it is handed out, averaged

    problem: Problem | None = None  # why it gets no new pods
    stuck_pods: int = 0  # in a row, that were deleted because they did not start
    short_since: float | None = None  # since when it has lacked pods and got none, for no reported cause
    replace_at: float = 0  # when more pods with a stale stamp may be replaced
    replace_backoff: float = 0

    @property
    def stock(self) -> int:
        return self.size.pods if self.size else 0

    @property
    def wanted(self) -> int:
        return self.stock + self.surge

    @property
    def idle(self) -> list[PodState]:
        return [pod for pod in self.members if pod.idle]

    @property
    def out_of_reach(self) -> list[PodState]:
        return [pod for pod in self.idle if pod.outdated is RetireReason.SILENT]

    @property
    def shared(self) -> bool:
        environment = self.working or self.environment
        return environment is not None and environment.shared

    @property
    def has_shared_pod(self) -> bool:
        return self.shared and any(pod.shared and pod.active for pod in list(self.members))

    @property
    def steady(self) -> bool:
        return self.update.stage is Stage.STEADY

    @property
    def next_replacement(self) -> Need | None:
        """The more urgent of the two kinds, if any function waits for one."""
        return next((need for need in (Need.DEPARTURE, Need.REPLACEMENT) if self.queues[need]), None)

    @property
    def has_pod_for_background(self) -> bool:
        """An up-to-date one, beyond the stock. A shared pod is not used up by a load."""
        beyond_stock = self.shared or (self.size is not None and len(self.ready) > self.stock)
        return beyond_stock and any(not pod.outdated for pod in self.ready)

    def no_room(self, need: Need = Need.CALLERS) -> Problem | None:
        """In its namespace. Background loads leave a quarter to callers, but one replacement is always
        allowed, or a full namespace could never be updated. A shared pod in use needs no more room."""
        limit = allowed = self.settings.namespace_pod_limit
        if need.background:
            allowed += 1 if need.replaces else -min(max(limit // 4, 1), limit - 1)
        if not limit or self.namespace.taken < allowed or self.has_shared_pod:
            return None
        which = (
            f"all {limit} pods that"
            if allowed >= limit
            else f"the {allowed} pods that may be loaded ahead, of those that"
        )
        message = f"namespace {self.key.namespace} has loaded {which} --namespace-pod-limit allows"
        return Problem(Cause.POD_LIMIT, message, Owner.PLATFORM)

    def touch(self) -> None:
        self.agenda.mark(self)

    def touch_neighbours(self) -> None:
        """The pools of its namespace may have more or less room."""
        if self.settings.namespace_pod_limit:
            self.agenda.mark(*self.namespace.pools.values())

    def touch_members(self) -> None:
        for pod in self.members:
            pod.touch()

    def enqueue(self, function: str, shortfall: Shortfall | None) -> bool:
        """Notes what a function lacks, without costing it its turn. True if that has changed."""
        changed = False
        for need, queue in self.queues.items():
            if shortfall and need is shortfall.need:
                changed |= queue.get(function) != shortfall.pods
                queue[function] = shortfall.pods
            else:
                changed |= queue.pop(function, None) is not None
        return changed

    def is_old(self, pod: PodState) -> bool:
        return pod.observed.template_hash != self.template_hash

    def made_for(self, pod: PodState) -> Environment | None:
        """The edit of the Environment that says how to load the pod, if one does."""
        current, observed = self.environment, pod.observed
        if current is None or observed.environment_uid != current.uid:
            return None
        for environment in (current, pod.environment, self.working):
            if environment and environment.runtime_hash == observed.runtime_hash:
                return environment
        # An edit from before our term. It is loaded as the current one is, if that is safe in any pod.
        return None if current.error or current.shared else current

    def usable(self, pod: PodState) -> bool:
        return pod.observed.ready and bool(pod.observed.stamp) and self.made_for(pod) is not None

    def may_hold(self, pod: PodState) -> bool:
        return self.usable(pod) and (pod.spare or (self.steady and not self.is_old(pod)))

    def set_environment(self, environment: Environment | None) -> None:
        self.environment, self.problem = environment, None
        if not (environment and self.working and self.working.uid == environment.uid):
            self.working = None
        if environment:
            self.namespace.pools[self.key] = self
        else:
            self.namespace.pools.pop(self.key, None)
        self.touch_members()

    def index(self, pod: PodState) -> None:
        was_member, exists = pod in self.members, pod.phase is not Phase.GONE
        in_service = pod.phase is not Phase.DRAINING and not pod.sole
        if exists and (not pod.observed.claimed or (pod.spare and in_service)):
            self.members[pod] = None
        else:
            self.members.pop(pod, None)
        fits = pod.environment and (pod.shared or pod.environment.shared) == self.shared
        if pod.takes_loads and fits and self.usable(pod) and pod.outdated is not RetireReason.SILENT:
            self.ready[pod] = None
        else:
            self.ready.pop(pod, None)
        if (exists and pod.used) != (pod in self.namespace.used):
            self.namespace.used ^= {pod}
            self.namespace.gave_way.discard(pod)
            self.touch_neighbours()
        if (was_member or pod in self.members or self.environment is None) and not pod.write_after:
            self.touch()
