"""The life of a pod, as one leader sees it.

`TRANSITIONS` lists every step that a pod can take, and any other raises. None leads from a phase in which a
load may have reached the pod back to HELD, so such a pod is never offered as unused again.
"""

import enum
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.causes import RetireReason
from controller.core.agenda import Agenda
from controller.core.pod.holding import FenceReply, Holding
from controller.core.pod.occupancy import Empty, Occupancy, Shared, Single, Unknown
from controller.core.pod.specialization import Specialization, State
from controller.core.pod.work import Work
from controller.core.resolve import ResolvedFunction
from controller.records import Environment, Pod
from controller.records.failure import PodFailure
from controller.settings import Settings

CLAIM_DELAY = 0.05  # most loads end sooner, and then one write records both the claim and the load
LEAST_DRAIN = 30.0  # the least time for which routers may go on calling a pod that has left its Service


class Phase(enum.Enum):
    NEW = "new"  # starting, or ready and about to be held
    HELD = "held"  # reserved for our term: it can be loaded without asking the API server
    USED = "used"  # a load has been sent to it
    INHERITED = "inherited"  # marked by another term: adopted if loaded, kept if unused, else drained
    REJOINING = "rejoining"  # an adopted shared pod, which takes no more functions until we hold it
    WITHDRAWN = "withdrawn"  # unused, and about to be scaled away
    DRAINING = "draining"  # gets no more calls, and is deleted when its work has ended
    GONE = "gone"


TRANSITIONS = {
    Phase.NEW: {Phase.HELD, Phase.INHERITED, Phase.WITHDRAWN, Phase.DRAINING},
    Phase.HELD: {Phase.USED, Phase.WITHDRAWN, Phase.DRAINING},
    Phase.INHERITED: {Phase.NEW, Phase.USED, Phase.REJOINING, Phase.DRAINING},
    Phase.REJOINING: {Phase.USED, Phase.DRAINING},
    Phase.USED: {Phase.DRAINING},
    Phase.WITHDRAWN: {Phase.DRAINING},
    Phase.DRAINING: {Phase.GONE},
    Phase.GONE: set(),
}


class IllegalTransition(Exception):
    pass


class Retirement(NamedTuple):
    pod: "PodState"
    reason: RetireReason


class RefusedResize(NamedTuple):
    why: str
    retry_at: float


@dataclass(eq=False, slots=True)
class PodState:
    observed: Pod  # what the API server last showed
    agenda: Agenda
    first_seen: float
    seen_starting: bool  # so the time until it is held is a refill time
    phase: Phase = Phase.NEW
    environment: Environment | None = None  # the one that it was made for, once it is held
    holding: Holding = field(default_factory=Holding)
    occupancy: Occupancy = field(default_factory=Empty)
    work: Work = field(default_factory=Work)
    spare: bool = False  # taken out of its ReplicaSet, and used until the pool has better pods
    outdated: RetireReason | None = None  # why it should be replaced, whatever is in it
    evicted_at: int = 0  # when its eviction was first asked for
    failure: PodFailure | None = None
    refused_resize: RefusedResize | None = None
    unready_since: float | None = None
    write_after: float = 0

    @property
    def active(self) -> bool:
        return self.phase not in (Phase.WITHDRAWN, Phase.DRAINING, Phase.GONE)

    @property
    def idle(self) -> bool:
        return self.phase in (Phase.NEW, Phase.HELD)

    @property
    def used(self) -> bool:
        return not isinstance(self.occupancy, Empty)

    @property
    def shared(self) -> bool:
        return isinstance(self.occupancy, Shared)

    @property
    def specializations(self) -> Collection[Specialization]:
        return self.occupancy.specializations

    @property
    def sole(self) -> Specialization | None:
        """The function whose own pod this is."""
        return next(iter(self.specializations), None) if isinstance(self.occupancy, Single) else None

    @property
    def takes_loads(self) -> bool:
        return self.phase is Phase.HELD or (self.phase is Phase.USED and self.shared)

    @property
    def takes_calls(self) -> bool:
        return self.observed.ready and not (
            self.work.cpu_saturated or self.holding.missing or self.holding.silent
        )

    @property
    def taken_by_another(self) -> bool:
        """Its fetcher knows of a leader or a load that we do not."""
        fence = self.holding.fence
        return fence is FenceReply.REFUSED or (fence is FenceReply.USED and not self.used)

    @property
    def must_leave_replica_set(self) -> bool:
        return self.spare or (self.used and not (self.shared and self.active))

    def accepts(self, inputs: ResolvedFunction) -> bool:
        """A spare is of an older template, and may not tell its runtime where the state service is."""
        return not self.spare or inputs.state_url in ("", self.observed.state_url)

    def busy_until(self) -> float:
        """When a draining pod may be deleted, unless more events come."""
        work = self.work
        until = work.drain_deadline if work.websocket else 0
        for item in self.specializations:
            if item.leases.any or item.streaming:
                until = max(until, min(item.leases.last_deadline, work.drain_deadline))
        return max(until, work.keep_until)

    def touch(self, *, functions_too: bool = False, write_after: float = 0) -> None:
        """Call it after any change. `functions_too` is for one that bears on lending or replacing them."""
        self.write_after = write_after
        self.agenda.mark(self, *(self.specializations if functions_too else ()))

    # Steps from one phase to another

    def observe(self, observed: Pod, our_term: str, now: float) -> None:
        self.touch(functions_too=not self.shared or observed.ready != self.observed.ready)
        self.observed, self.evicted_at = observed, self.evicted_at or observed.evicted_at
        self.work.socket_opened = max(self.work.socket_opened, observed.websocket)
        self.unready_since = None if observed.ready else self.unready_since or now
        if observed.claimed and not (observed.term or observed.loaded or self.used):
            self.spare = True  # no leader loads a pod before its term is on it
        has_history = bool(observed.loaded) or (observed.claimed and not self.spare)
        foreign = observed.term not in ("", our_term, self.holding.cleared_term)
        if self.phase is Phase.NEW and (has_history or foreign):
            self._enter(Phase.INHERITED)
            self.holding.fence = None
        elif self.phase is Phase.INHERITED and not (has_history or observed.term):
            self._enter(Phase.NEW)  # a leader that stopped cleanly has given it back unused

    def hold(self, host: str, environment: Environment | None) -> None:
        """Our term is on the pod, and it can be reached at `host`."""
        self._enter(Phase.USED if self.phase is Phase.REJOINING else Phase.HELD)
        self.holding.host, self.holding.term, self.environment = host, self.observed.term, environment

    def clear(self) -> None:
        """An inherited pod was never used, and so is as good as new."""
        self._enter(Phase.NEW)
        self.holding.cleared_term, self.spare = self.observed.term, self.observed.claimed

    def take(self, now: float) -> None:
        """A load is about to be sent to it."""
        if not self.shared:
            self._enter(Phase.USED)
            kind = Shared if self.environment and self.environment.shared else Single
            self.occupancy = kind(self.observed.restarts)
            self.evicted_at = self.evicted_at and int(now)  # its function gets all of the time to move
            self.refused_resize = None  # that was about its size as an idle pod
        self.touch(write_after=now + CLAIM_DELAY)

    def adopt(self, timeout: int) -> None:
        observed, record = self.observed, self.observed.loaded[0]
        self._enter(Phase.REJOINING if record.shared else Phase.USED)
        self.occupancy = (Shared if record.shared else Single)(record.restarts)
        self.spare = record.shared and observed.claimed
        self.holding.host = record.address.rpartition(":")[0].strip("[]")  # in a mesh, its own Service
        if not record.shared:
            self.holding.term = observed.term
        self.work.longest_timeout = max(timeout, observed.longest_timeout)

    def distrust(self, busy_until: float = 0) -> None:
        """Another leader has had it, and may have loaded it."""
        self.occupancy = self.occupancy if self.used else Unknown()
        self.work.keep_until = max(self.work.keep_until, busy_until)

    def withdraw(self) -> None:
        self._enter(Phase.WITHDRAWN)

    def drain(self, reason: RetireReason, settings: Settings, now: float) -> None:
        """Calls get all of their time, and websockets and streams the drain timeout. Then it is deleted."""
        if self.phase in (Phase.DRAINING, Phase.GONE):
            return
        work, observed = self.work, self.observed
        self._enter(Phase.DRAINING)
        leased = [item.leases.last_deadline for item in self.specializations if item.leases.any]
        work.drain_deadline = max([now + settings.drain_timeout, *leased])
        if settings.data_plane and self.specializations and (observed.served or observed.loaded):
            # Routers have been calling it without asking us.
            work.keep_until = max(work.keep_until, now + max(work.longest_timeout, LEAST_DRAIN))
        for item in self.specializations:
            item.state = State.RETIRED
        self.agenda.mark(Retirement(self, reason), *self.specializations)

    def bury(self, reason: RetireReason, settings: Settings, now: float) -> None:
        """Nothing runs in it any more, so there is no work to wait for."""
        self.drain(reason, settings, now)
        self.work.keep_until = self.work.drain_deadline = 0
        self.touch()

    def lose(self) -> None:
        self._enter(Phase.GONE)

    def _enter(self, phase: Phase) -> None:
        if phase not in TRANSITIONS[self.phase]:
            raise IllegalTransition(
                f"pod {self.observed.key}: {self.phase.value} cannot become {phase.value}"
            )
        self.phase = phase
        self.touch()
