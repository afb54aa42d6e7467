"""One function: the revision that it should run, its pods and their leases, and the calls that wait."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.causes import Cause, RetireReason
from controller.core.backoff import Backoff
from controller.core.errors import Blocked, Missing
from controller.core.pod_state import PodState, Specialization, State
from controller.core.resolve import ResolvedFunction
from controller.core.schedule import Plan
from controller.records import Function
from controller.records.failure import PodFailure


@dataclass(eq=False, slots=True)
class Waiter:
    """A waiting call. It is answered once, with an address and a lease on it, or with a refusal."""

    answer: Callable[[str | Blocked], None]
    since: float
    fresh: bool = False  # only a newly loaded pod will do
    trace: Mapping[str, str] = field(default_factory=dict)  # the headers that continue its trace
    caller: str = ""


class Evidence(NamedTuple):
    failure: PodFailure
    pod: PodState
    since: float


@dataclass(eq=False, slots=True)
class FunctionState:
    spec: Function
    safe: bool = False  # its rollout: older pods serve until an edit has loaded
    published: bool = False  # routers find its pods in a Service, and call them without asking us
    plan: Plan = field(default_factory=Plan)
    load_seconds: float | None = None  # what its loads take, averaged
    target: ResolvedFunction | None = None
    unresolved: Blocked | None = None  # why it has no target, such as a missing Secret
    last_revision: str = ""  # of its target, or of the last one that it had
    loaded_revision: str = ""  # the latest target that is known to load
    cold_started_at: float = 0  # when a load for a caller last began
    backoff: Backoff = field(default_factory=Backoff)
    evidence: Evidence | None = None  # of its latest failure, unless a load has since cured that
    waiters: OrderedDict[Waiter, None] = field(default_factory=OrderedDict)

    # When each pod was last used that an `immediate` edit retired, and that is still to be replaced
    vacancies: list[float] = field(default_factory=list)
    # Outdated pod -> its loaded replacement. The old one retires once the cluster shows the new one.
    handovers: dict[Specialization, Specialization] = field(default_factory=dict)
    by_address: dict[str, Specialization] = field(default_factory=dict)  # where taps and untaps go

    # Kept by `index`
    specializations: dict[Specialization, int] = field(default_factory=dict)  # each with its lease count
    leases: int = 0
    peak_leases: int = 0  # since the last sweep
    last_used: float = -math.inf
    loading: dict[Specialization, None] = field(default_factory=dict)
    serving: dict[Specialization, None] = field(default_factory=dict)
    standby: dict[Specialization, None] = field(default_factory=dict)
    spent: dict[Specialization, None] = field(default_factory=dict)  # `onceOnly`, and at their one call
    outdated: dict[Specialization, RetireReason] = field(default_factory=dict)  # of those that serve
    free: OrderedDict[Specialization, None] = field(default_factory=OrderedDict)  # the last is lent first

    @property
    def pod_count(self) -> int:
        """As `concurrency` counts them: a pod and its replacement are one."""
        return len(self.serving) - len(self.handovers)

    @property
    def up_to_date(self) -> int:
        return len(self.serving) - len(self.outdated)

    @property
    def unreplaced(self) -> int:
        return len(self.outdated) - len(self.handovers)

    @property
    def leases_left(self) -> int:
        """Retiring pods count too, so that a rollout never raises the function's limit."""
        return max(0, self.spec.concurrency * self.spec.requests_per_pod - self.leases)

    @property
    def can_lend(self) -> bool:
        return bool(self.free and self.leases_left)

    @property
    def can_lend_later(self) -> bool:
        """Whether a waiter may get a pod although no more can be loaded."""
        return bool(self.loading) or any(item.pod.observed.ready and not item.spent for item in self.serving)

    @property
    def removed(self) -> bool:
        """It was deleted, or is no longer ours."""
        return self.unresolved is not None and self.unresolved.cause in (
            Cause.MISSING_FUNCTION,
            Cause.NOT_SERVED,
        )

    @property
    def revision(self) -> str:
        return self.target.revision if self.target else ""

    @property
    def target_serves(self) -> bool:
        return any(item.revision == self.revision for item in self.serving)

    @property
    def needs_trial(self) -> bool:
        return (
            self.safe and self.revision not in ("", self.loaded_revision) and not self.backoff.blames_function
        )

    def vouches_for_target(self, item: Specialization) -> bool:
        """Whether a pod's load is the same as the next one would be."""
        return item.revision == self.revision and item.pod.outdated is not RetireReason.ENVIRONMENT_CHANGED

    def lend(self, caller: str, now: float, *, fresh: bool = False) -> Specialization | None:
        """Takes the pod used last, which fills it and lets the others fall idle. A `fresh` call needs one
        that routers do not know yet."""
        if fresh:
            specialization = next((item for item in self.standby if item.lendable), None)
        else:
            specialization = next(reversed(self.free), None)
        if specialization is None or not self.leases_left:
            return None
        specialization.grant(caller, now)
        return specialization

    def refuse_waiters(self, refusal: Blocked, *, only_fresh: bool = False) -> None:
        for waiter in [waiter for waiter in self.waiters if waiter.fresh or not only_fresh]:
            del self.waiters[waiter]
            waiter.answer(refusal)

    def forget_peak(self) -> None:
        self.peak_leases = self.leases

    def why_outdated(self, specialization: Specialization) -> RetireReason | None:
        if specialization.record.generation != self.spec.generation:
            return RetireReason.FUNCTION_CHANGED
        # A Package that is being built, or is broken, has changed. A deleted one has not.
        changed = self.unresolved and not isinstance(self.unresolved, Missing)
        if changed or self.last_revision not in ("", specialization.revision):
            return RetireReason.REFRESHED
        return specialization.pod.outdated

    def index(self, item: Specialization) -> None:
        """Called by way of the specialization's `on_change`."""
        leases = len(item.leases)
        self.leases += leases - self.specializations.get(item, 0)
        self.specializations[item] = leases
        self.peak_leases, self.last_used = (
            max(self.peak_leases, self.leases),
            max(self.last_used, item.last_used),
        )
        _keep_if(item.standby and item.state is State.SERVING, item, self.standby)
        _keep_if(item.spent and item.state is State.SERVING, item, self.spent)
        _keep_if(item.state is State.LOADING, item, self.loading)
        _keep_if(item.state is State.SERVING, item, self.serving)
        _keep_if(item.lendable, item, self.free)
        if item.state is State.SERVING and not item.spent and (reason := self.why_outdated(item)):
            self.outdated[item] = reason
        else:
            self.outdated.pop(item, None)
        if (item.standby or item in self.outdated) and item in self.free:
            self.free.move_to_end(item, last=False)
        if self.handovers:
            self.handovers = {
                old: new
                for old, new in self.handovers.items()
                if old in self.outdated and new in self.serving and new not in self.outdated
            }

    def forget(self, item: Specialization) -> None:
        """Drops a retired one, and with it the way from an untap to its leases."""
        item.pod.remove(item)
        self.leases -= self.specializations.pop(item)
        if self.by_address.get(item.record.address) is item:
            del self.by_address[item.record.address]


def _keep_if(belongs: bool, item: Specialization, members: dict[Specialization, None]) -> None:
    if belongs:
        members[item] = None
    else:
        members.pop(item, None)
