"""One function: the revision that it should run, its pods and their leases, and the calls that wait."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from controller.causes import Cause, RetireReason
from controller.core.function.calls import Calls
from controller.core.function.rhythm import Rhythm
from controller.core.function.schedule import Plan
from controller.core.pod.occupancy import Shared
from controller.core.pod.specialization import Specialization, State
from controller.core.pool.state import Pool
from controller.core.revision import Revision, Verdict
from controller.problem import Problem
from controller.records import Function, Key
from controller.settings import Settings

if TYPE_CHECKING:
    from controller.core.function.replacement import Replacement

SUCCESSION, ROUTERS_LAG = 60.0, 5.0

Members = dict[Specialization, None]  # an ordered set


@dataclass(eq=False, slots=True)
class Waiter:
    """A waiting call. It is answered once, with an address and a lease on it, or with a problem."""

    answer: Callable[[str | Problem], None]
    since: float
    fresh: bool = False  # only a newly loaded pod will do
    trace: Mapping[str, str] = field(default_factory=dict)  # the headers that continue its trace
    caller: str = ""


@dataclass(eq=False, slots=True)
class FunctionState:
    spec: Function
    pool: Pool
    target: Revision = field(default_factory=lambda: Revision(""))  # the latest that its inputs came to
    unresolved: Problem | None = None  # why they come to none just now, such as a missing Secret
    last_good: Revision | None = None
    fallback: Revision | None = None  # the last good code with the Secrets of today, if that can be loaded
    wanted: Revision = field(init=False)  # one of those three: the one that its pods should have
    trial_until: float = 0  # somebody waits to hear whether its target works
    unsettled_at: float = 0  # when another revision was last wanted, or calls may have failed by our fault
    lost_pod_at: float = -math.inf
    moves: tuple[float, ...] = ()  # when its tag or URL was lately seen to give other code
    replacements: list["Replacement"] = field(default_factory=list)
    waiters: OrderedDict[Waiter, None] = field(default_factory=OrderedDict)
    by_address: dict[str, Specialization] = field(default_factory=dict)  # where taps and untaps go
    plan: Plan = field(default_factory=Plan)
    calls: Calls = field(default_factory=Calls)
    rhythm: Rhythm = field(default_factory=Rhythm)
    load_seconds: float | None = None  # what its loads take, averaged
    cold_started_at: float = 0  # when a load for a caller last began

    # Kept by `index`, so that a warm call takes the same time however many pods there are
    specializations: dict[Specialization, int] = field(default_factory=dict)  # each with its lease count
    leases: int = 0
    peak_leases: int = 0  # since the last sweep
    last_used: float = -math.inf
    loading: Members = field(default_factory=dict)
    serving: Members = field(default_factory=dict)
    outdated: Members = field(default_factory=dict)  # this and the next two are of those that serve
    unpublished: Members = field(default_factory=dict)
    spent: Members = field(default_factory=dict)
    free: OrderedDict[Specialization, None] = field(default_factory=OrderedDict)  # the last is lent first

    def __post_init__(self) -> None:
        self.wanted = self.target

    @property
    def settings(self) -> Settings:
        return self.pool.settings

    @property
    def safe(self) -> bool:
        """Its rollout: older pods serve until an edit has loaded."""
        return self.settings.is_safe(self.spec)

    @property
    def published(self) -> bool:
        """Routers find its pods in a Service, and call them without asking us."""
        return self.settings.publishes(self.spec)

    @property
    def most_pods(self) -> int:
        return 1 if self.pool.shared else self.spec.concurrency

    @property
    def most_loads(self) -> int:
        """At once."""
        return self.settings.max_loads or self.most_pods

    @property
    def idle_timeout(self) -> float:
        own = self.spec.idle_timeout
        return max(self.settings.idle_timeout if own is None else own, self.settings.reaper_interval)

    @property
    def kept_warm(self) -> bool:
        """Without the budget, it would have no pod by now."""
        return self.rhythm.chosen and self.settings.keep_warm > 0

    @property
    def pod_count(self) -> int:
        """As `concurrency` counts them: a pod and its replacement are one, and a silent pod is none."""
        return len(self.serving) - sum(not replacement.counts for replacement in self.replacements)

    @property
    def room(self) -> int:
        """How many pods it may be loading for callers."""
        return max(0, min(self.most_pods - self.pod_count, self.most_loads))

    @property
    def up_to_date(self) -> int:
        return len(self.serving) - len(self.outdated)

    @property
    def unreplaced(self) -> int:
        return sum(replacement.new is None for replacement in self.replacements)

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
        return bool(self.loading) or any(i.pod.observed.ready and not i.spent for i in self.serving)

    @property
    def removed(self) -> bool:
        """It was deleted, or is no longer ours."""
        return bool(self.unresolved and self.unresolved.cause in (Cause.MISSING_FUNCTION, Cause.NOT_SERVED))

    @property
    def is_unedited(self) -> bool:
        """Since its inputs last came to a target."""
        return self.target.inputs is None or self.target.inputs.function.generation == self.spec.generation

    @property
    def rolled_back(self) -> bool:
        """Its target has failed or cannot be had, and the last good code stands in."""
        return self.wanted is not self.target or (
            self.unresolved is not None and self.wanted is self.fallback
        )

    @property
    def can_load_target(self) -> bool:
        return self.target.inputs is not None and not self.unresolved

    @property
    def can_load(self) -> bool:
        return self.wanted is self.fallback if self.rolled_back else self.can_load_target

    @property
    def at_rest(self) -> bool:
        """It lacks no pod and is owed no verdict, and time alone cannot change that. Most functions are."""
        changing = self.waiters or self.loading or self.outdated or self.replacements
        ahead = self.plan.ahead or self.plan.timer or self.spec.headroom or self.rhythm.chosen
        sound = self.target.verdict is Verdict.PROVEN and not (self.target.problem or self.unresolved)
        return sound and self.wanted is self.target and not (changing or ahead)

    def needs_trial(self, now: float) -> bool:
        """A target that no caller has seen fail is tried again for as long as that matters to anyone."""
        target, asked = self.target, now < self.trial_until
        if target.verdict is Verdict.FAILED:
            # In a shared pod, code that loads takes the place of the good code before it is checked.
            harmless = target.may_be_retried and not (
                self.pool.shared and target.failed_by(Cause.CHECK_FAILED)
            )
            return self.can_load_target and harmless and bool(asked or (self.rolled_back and self.serving))
        if target.has_loaded:  # but its latest load may have failed, with no call since
            in_doubt = target.fault is not None and target.may_be_retried and not self.serving
            return self.can_load_target and in_doubt and asked
        return self.can_load_target and (self.safe or self.spec.awaited or asked)

    def revision(self, digest: str, content: str = "") -> Revision:
        """The one that it has already, with what is known of it, or else a new one."""
        held = (item.revision for item in chain(self.serving, self.loading))
        for known in filter(None, chain([self.target, self.last_good, self.fallback], held)):
            if known.digest == digest and (not content or known.content in ("", content)):
                known.content = known.content or content
                return known
        return Revision(digest, content=content)

    def secrets_in(self, item: Specialization) -> list[Key]:
        """An adopted pod with older code is taken to hold those of the latest target."""
        inputs = item.revision.inputs or self.target.inputs
        if inputs is None and item.generation != self.spec.generation:
            return []
        return [mount.key for mount in (inputs.function if inputs else self.spec).secrets]

    def touch(self) -> None:
        self.pool.agenda.mark(self)

    def lend(self, caller: str, now: float, *, fresh: bool = False) -> Specialization | None:
        """Takes the pod used last, which fills it and lets the others fall idle. A `fresh` call needs one
        that routers do not know yet."""
        item = next(self._unknown_to_routers(now) if fresh else reversed(self.free), None)
        if item is None or not self.leases_left:
            return None
        item.grant(caller, now)
        self.index(item)
        return item

    def _unknown_to_routers(self, now: float) -> Iterator[Specialization]:
        """A router that still lists a dead pod asks for a fresh one until it hears of its successor."""
        yield from (item for item in self.unpublished if item.lendable)
        if now < self.lost_pod_at + SUCCESSION:
            successors = (
                item for item in self.free if self.lost_pod_at <= item.serving_since > now - ROUTERS_LAG
            )
            yield from (item for item in successors if not item.leases)

    def note_refusal(self, problem: Problem, now: float) -> None:
        """Routers count it as an error of the function's, unless it is at a limit."""
        if problem.cause not in (Cause.CONCURRENCY, Cause.POD_LIMIT):
            self.unsettled_at = now

    def refuse_waiters(self, problem: Problem, *, only_fresh: bool = False) -> None:
        for waiter in [waiter for waiter in self.waiters if waiter.fresh or not only_fresh]:
            del self.waiters[waiter]
            waiter.answer(problem)

    def add(self, item: Specialization) -> None:
        item.pod.occupancy.specializations[item] = None
        item.follow(self.spec)
        self.index(item)

    def retire(self, item: Specialization, reason: RetireReason, now: float) -> None:
        """Stops lending it. Its pod goes too, unless that is shared."""
        if item.pod.shared:
            item.state = State.RETIRED
            item.pod.touch()
        else:
            item.pod.drain(reason, self.settings, now)
        self.index(item)
        self.touch()

    def forget(self, item: Specialization) -> None:
        """Drops a retired one, and with it the way from an untap to its leases."""
        self.index(item)
        self.leases -= self.specializations.pop(item)
        if self.by_address.get(item.address) is item:
            del self.by_address[item.address]
        if isinstance(item.pod.occupancy, Shared) and item.pod.active:
            item.pod.occupancy.remove(item)
            item.pod.touch()
        self.touch()

    def index(self, item: Specialization) -> None:
        leases, serves = len(item.leases), item.state is State.SERVING
        if item.last_used > self.last_used:
            pause = 0 if self.leases else item.last_used - self.last_used
            if self.settings.reaper_interval < pause < math.inf or self.rhythm.worth or self.rhythm.chosen:
                self.rhythm.called(pause, self.idle_timeout)
            self.last_used = item.last_used
        self.leases += leases - self.specializations.get(item, 0)
        self.specializations[item] = leases
        self.peak_leases = max(self.peak_leases, self.leases)
        _keep_if(item.state is State.LOADING, item, self.loading)
        _keep_if(serves, item, self.serving)
        _keep_if(serves and item.outdated is not None and not item.spent, item, self.outdated)
        _keep_if(serves and item.unpublished, item, self.unpublished)
        _keep_if(serves and item.spent, item, self.spent)
        _keep_if(item.lendable, item, self.free)
        if (item.unpublished or item.outdated) and item in self.free:
            self.free.move_to_end(item, last=False)


def _keep_if(belongs: bool, item: Specialization, members: Members) -> None:
    if belongs:
        members[item] = None
    else:
        members.pop(item, None)
