"""The life of a pod, and of each function in it, as one leader sees them.

`TRANSITIONS` lists every step that a pod can take, and any other raises. None leads from a phase in which a
load may have reached the pod back to HELD, so such a pod is never offered as unused again.

Only their own methods write the state of a PodState or a Specialization. Each then calls `on_change`, which
keeps the indexes of the pool and the function up to date, and has the pod reconciled.
"""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from controller.causes import RetireReason
from controller.core.leases import Leases, lease_time
from controller.core.reach import Reach
from controller.core.resolve import ResolvedFunction
from controller.records import Environment, Function, Loaded, Pod
from controller.records.failure import PodFailure

CLAIM_DELAY = 0.05  # most loads end sooner, and then one write records both the claim and the load
SOCKET_DELAY = 0.25  # lets a batch of Events that is out of order arrive whole


class Phase(enum.Enum):
    NEW = "new"  # starting, or ready and about to be held
    HELD = "held"  # reserved for our term: it can be loaded without asking the API server
    SPECIALIZED = "specialized"  # given its one function
    SHARED = "shared"  # of an `infinite` Environment: it has functions, and takes more
    INHERITED = "inherited"  # marked by another term: adopted if loaded, kept if unused, else drained
    REJOINING = "rejoining"  # an adopted shared pod, which takes no more functions until we hold it
    WITHDRAWN = "withdrawn"  # unused, and about to be scaled away
    DRAINING = "draining"  # gets no more calls, and is deleted when its work has ended
    GONE = "gone"


TRANSITIONS = {
    Phase.NEW: {Phase.HELD, Phase.INHERITED, Phase.WITHDRAWN, Phase.DRAINING},
    Phase.HELD: {Phase.SPECIALIZED, Phase.SHARED, Phase.WITHDRAWN, Phase.DRAINING},
    Phase.INHERITED: {Phase.NEW, Phase.SPECIALIZED, Phase.REJOINING, Phase.DRAINING},
    Phase.REJOINING: {Phase.SHARED, Phase.DRAINING},
    Phase.SPECIALIZED: {Phase.DRAINING},
    Phase.SHARED: {Phase.SHARED, Phase.DRAINING},
    Phase.WITHDRAWN: {Phase.DRAINING},
    Phase.DRAINING: {Phase.GONE},
    Phase.GONE: set(),
}


class State(enum.Enum):
    """Of a function in a pod. It only ever moves down this list."""

    LOADING = "loading"
    SERVING = "serving"
    RETIRED = "retired"


class FenceReply(enum.Enum):
    """What a pod's fetcher said when it was asked to take orders from no earlier leader."""

    UNUSED = "unused"
    USED = "used"
    REFUSED = "refused"  # a later leader has asked already
    UNABLE = "unable"  # it is of an earlier release
    NONE = "none"


class IllegalTransition(Exception):
    pass


class PodState:
    def __init__(
        self, observed: Pod, now: float, *, pinned: bool, on_change: Callable[["PodState", float], None]
    ) -> None:
        """`on_change` is also told how many seconds the pod's reconciliation may wait."""
        self.observed = observed  # what the API server last showed
        self.first_seen = now
        self.seen_starting = not observed.ready  # so the time until it is held is a refill time
        self.pinned = pinned  # made on a node that was already cordoned, where a replacement would land too
        self.phase = Phase.NEW
        self.host = ""  # the pod's IP, or its own Service
        self.reach = Reach()
        self.term = ""  # under which we hold it, or found it loaded
        self.fence_reply: FenceReply | None = None
        self._cleared_term = ""  # an earlier leader's, which is known not to have used it
        self.environment: Environment | None = None  # the one that it was made for, once it is held
        self.specializations: dict[Specialization, None] = {}
        self.used = False  # a load may have reached it
        self.shared = False
        self.spare = False  # taken out of its ReplicaSet, and used until the pool has better pods
        self.outdated: RetireReason | None = None  # why it should be replaced, whatever it holds
        self.evictable = False  # its node is cordoned, and we have given up moving its functions
        self.staged = ""  # digest of the Package whose archive it has, or is getting, ahead of a load
        self.staged_at = 0.0
        self.staging = False
        self.stage_after = 0.0
        self.superseded: dict[Loaded, float] = {}  # older code in a shared pod, and until when it may run
        # How many functions have left this shared pod. A rise tells the pruner that there is code to remove.
        self.removals = 0
        self.resize_refusal = ""  # by the API server
        self.resize_retry_at = 0.0
        self.failure: PodFailure | None = None
        self.cpu_saturated = False
        self.unready_since: float | None = None
        self.socket_opened = self.socket_closed = 0  # Unix nanoseconds
        self._keep_until = 0.0  # requests that we cannot count may run until then
        self._drain_deadline = 0.0
        self._on_change = on_change
        self._shown: tuple[bool, RetireReason | None] | None = None  # what its functions' indexes last saw

    @property
    def active(self) -> bool:
        return self.phase not in (Phase.WITHDRAWN, Phase.DRAINING, Phase.GONE)

    @property
    def idle(self) -> bool:
        return self.phase in (Phase.NEW, Phase.HELD)

    @property
    def guarded_by_fetcher(self) -> bool:
        """Whether we can load it without the Lease: a later leader would learn of that from its fetcher."""
        return self.fence_reply in (FenceReply.UNUSED, FenceReply.USED)

    @property
    def taken_by_another(self) -> bool:
        """Its fetcher knows of a leader or a load that we do not."""
        return self.fence_reply is FenceReply.REFUSED or (
            self.fence_reply is FenceReply.USED and not self.used
        )

    @property
    def movable(self) -> bool:
        """Whether its replacement would avoid a cordoned node."""
        return not (self.pinned or self.observed.tolerates_cordon)

    @property
    def takes_calls(self) -> bool:
        return self.observed.ready and not self.cpu_saturated

    @property
    def websocket(self) -> bool:
        return self.socket_opened > self.socket_closed

    @property
    def must_leave_replica_set(self) -> bool:
        return self.spare or (self.used and not (self.shared and self.active))

    def code_in_use(self, now: float) -> list[Loaded] | None:
        """None while requests may run that an earlier leader let in, since their code is unknown."""
        self.superseded = {record: until for record, until in self.superseded.items() if now < until}
        if now < self._keep_until:
            return None
        return [*(item.record for item in self.specializations), *self.superseded]

    def busy_until(self) -> float:
        """When a draining pod may be deleted, unless more events come."""
        until = self._drain_deadline if self.websocket else 0
        for specialization in self.specializations:
            if specialization.leases or specialization.streaming:
                until = max(until, min(specialization.leases.last_deadline, self._drain_deadline))
        return max(until, self._keep_until)

    # Steps from one phase to another

    def observe(self, observed: Pod, our_term: str, now: float) -> None:
        self.observed = observed
        self.socket_opened = max(self.socket_opened, observed.websocket)
        if observed.ready:
            self.unready_since = None
        elif self.unready_since is None:
            self.unready_since = now
        if observed.claimed and not (observed.term or observed.loaded or self.used):
            self.spare = True  # no leader loads a pod before its term is on it
        has_history = bool(observed.loaded) or (observed.claimed and not self.spare)
        if self.phase is Phase.NEW and (
            has_history or observed.term not in ("", our_term, self._cleared_term)
        ):
            self._enter(Phase.INHERITED)
            self.fence_reply = None
        elif self.phase is Phase.INHERITED and not (has_history or observed.term):
            self._enter(Phase.NEW)  # a leader that stopped cleanly has given it back unused
        self._changed()

    def hold(self, host: str, environment: Environment | None) -> None:
        """Our term is on the pod, and it can be reached at `host`."""
        self._enter(Phase.SHARED if self.phase is Phase.REJOINING else Phase.HELD)
        self.host, self.term, self.environment = host, self.observed.term, environment
        self._changed()

    def note_fence(self, reply: FenceReply) -> None:
        """An inherited pod that was never used is as good as new."""
        self.fence_reply = reply
        if self.phase is Phase.INHERITED and reply is FenceReply.UNUSED:
            self._enter(Phase.NEW)
            self._cleared_term, self.spare = self.observed.term, self.observed.claimed
        self._changed()

    def forget_silence(self) -> None:
        """Its fetcher did not answer, and is to be asked again."""
        self.fence_reply = None
        self._changed()

    def take(self) -> None:
        """A load is about to be sent to it."""
        shared = self.shared or bool(self.environment and self.environment.shared)
        self._enter(Phase.SHARED if shared else Phase.SPECIALIZED)
        self.used, self.shared = True, shared
        self.resize_refusal, self.resize_retry_at = "", 0  # that was about its size as an idle pod
        self._changed(CLAIM_DELAY)

    def adopt(self, busy_until: float) -> None:
        """The leases that the earlier leader granted died with it, and may last until `busy_until`."""
        observed = self.observed
        shared = observed.loaded[0].shared
        self._enter(Phase.REJOINING if shared else Phase.SPECIALIZED)
        self.used, self.shared, self.spare = True, shared, shared and observed.claimed
        if not shared:
            self.host, self.term = observed.ip, observed.term
        self._keep_until = busy_until
        self._changed()

    def withdraw(self) -> None:
        self._enter(Phase.WITHDRAWN)
        self._changed()

    def drain(self, deadline: float, keep_until: float) -> None:
        """Websockets and streams get until `deadline`. Leases get all of their time."""
        self._enter(Phase.DRAINING)
        leased = [item.leases.last_deadline for item in self.specializations if item.leases]
        self._drain_deadline = max([deadline, *leased])
        self._keep_until = max(self._keep_until, keep_until)
        for specialization in self.specializations:
            specialization.retire()
        self._changed()

    def lose(self) -> None:
        self._enter(Phase.GONE)
        self._changed()

    # Changes within a phase

    def add(self, specialization: "Specialization") -> None:
        self.specializations[specialization] = None

    def remove(self, specialization: "Specialization") -> None:
        del self.specializations[specialization]
        self.removals += 1
        self._changed()

    def supersede(self, old: "Specialization", now: float) -> None:
        self.superseded[old.record] = max(now + lease_time(old.function), old.leases.last_deadline)

    def publish(self) -> None:
        """Its function has stopped standing by, so it must be put in the Service."""
        self._changed()

    def make_spare(self) -> None:
        self.spare = True
        self._changed()

    def set_outdated(self, reason: RetireReason | None) -> None:
        self.outdated = reason
        self._changed()

    def unpin(self) -> None:
        self.pinned = False

    def set_evictable(self, evictable: bool) -> None:
        self.evictable = evictable
        self._changed()

    def note_resize(self, refusal: str = "", retry_at: float = 0) -> None:
        self.resize_refusal, self.resize_retry_at = refusal, retry_at
        self._changed()

    def begin_staging(self, digest: str, now: float) -> None:
        self.staged, self.staged_at, self.staging = digest, now, True

    def end_staging(self, *, succeeded: bool) -> None:
        self.staged, self.staging = self.staged if succeeded else "", False

    def postpone_staging(self, until: float) -> None:
        self.stage_after = until

    def release_hold(self) -> None:
        """We are about to take our term off it, which must not look like another leader's doing."""
        self.term = ""

    def distrust(self, busy_until: float = 0) -> None:
        """Another leader has had it, and may have loaded it."""
        self.used, self._keep_until = True, max(self._keep_until, busy_until)

    def mark_dead(self) -> None:
        """Nothing runs in it any more, so there is no work to wait for."""
        self._keep_until = self._drain_deadline = 0
        self._changed()

    def note_failure(self, failure: PodFailure) -> None:
        self.failure = failure
        self._changed()

    def set_cpu_saturated(self, saturated: bool) -> None:
        self.cpu_saturated = saturated
        self._changed()

    def note_websocket(self, *, opened: int = 0, closed: int = 0) -> None:
        """Only the latest time of each kind is kept, so order and repeats do not matter."""
        self.socket_opened = max(self.socket_opened, opened)
        self.socket_closed = max(self.socket_closed, closed)
        self._changed(SOCKET_DELAY)

    def _enter(self, phase: Phase) -> None:
        if phase not in TRANSITIONS[self.phase]:
            raise IllegalTransition(
                f"pod {self.observed.key}: {self.phase.value} cannot become {phase.value}"
            )
        self.phase = phase

    def _changed(self, delay: float = 0) -> None:
        if self._shown != (shown := (self.takes_calls, self.outdated)):
            self._shown = shown
            for specialization in self.specializations:
                specialization.on_change(specialization)
        self._on_change(self, delay)


@dataclass(eq=False, slots=True)
class Specialization:
    """One function in one pod."""

    pod: PodState
    function: Function
    record: Loaded  # what is stored on the pod
    revision: str  # that of `record`, unless the first release wrote it
    began: float
    on_change: Callable[["Specialization"], None]
    code: str = ""  # as in ResolvedFunction; unknown for an adopted pod that was already outdated
    state: State = State.LOADING
    serving_since: float = math.inf
    last_used: float = -math.inf
    leases: Leases = field(default_factory=Leases)
    streaming: bool = False  # routers may hold streams on it that only their taps reveal
    standby: bool = False  # headroom that is kept out of the function's Service until a router asks for it
    spent: bool = False  # `onceOnly`, and lent

    @property
    def has_served(self) -> bool:
        return self.serving_since < math.inf

    @property
    def lendable(self) -> bool:
        return (
            self.state is State.SERVING
            and len(self.leases) < self.function.requests_per_pod
            and self.pod.takes_calls
            and not self.spent
        )

    def start_serving(self, now: float) -> None:
        if self.state is not State.LOADING:
            raise IllegalTransition(f"pod {self.pod.observed.key}: {self.state.value} cannot become serving")
        self.state, self.serving_since = State.SERVING, now
        self.on_change(self)

    def retire(self) -> None:
        self.state = State.RETIRED
        self.on_change(self)

    def confirm(self, target: ResolvedFunction) -> None:
        """Notes that the pod already holds what `target` would load."""
        self.revision, self.code = target.revision, target.code
        # Store the pinned revision. After the Package changes, a new leader could not match the old one.
        if not target.function.follows_package:
            self.record = replace(self.record, revision=self.revision)
        self.follow(target.function, fit=True)

    def follow(self, function: Function, *, fit: bool) -> None:
        """Takes on the limits of an edited Function, and its generation if it is `fit` to stand for that."""
        self.function = function
        if fit and self.record.generation != function.generation:
            self.record = replace(self.record, generation=function.generation, revision=self.revision)
        self.on_change(self)

    def set_standby(self, standby: bool) -> None:
        self.standby = standby
        self.on_change(self)

    def inherit_last_use(self, at: float) -> None:
        """A replacement falls idle when the pod that it replaces would have."""
        self.last_used = max(self.last_used, at)
        self.on_change(self)

    def take_over_leases(self, previous: "Specialization") -> None:
        """A shared pod has been given newer code. The requests that run in it still count."""
        self.leases, previous.leases = previous.leases, Leases()
        previous.on_change(previous)
        self.on_change(self)

    def grant(self, caller: str, now: float) -> None:
        self.leases.grant(caller, now + lease_time(self.function))
        self.spent, self.last_used = self.function.once_only, now
        if self.standby:
            self.standby = False
            self.pod.publish()
        self.on_change(self)

    def release(self, caller: str, now: float) -> None:
        self.leases.end(caller)
        self.last_used = now
        self.on_change(self)

    def drop_leases(self) -> None:
        """Their requests have died with the runtime."""
        self.leases = Leases()
        self.on_change(self)

    def expire_leases(self, now: float) -> bool:
        """Whether any had run out."""
        if expired := self.leases.expire(now):
            self.last_used = now
            self.on_change(self)
        return expired

    def tap(self, caller: str, now: float, *, data_plane: bool) -> None:
        self.leases.extend(caller, now + lease_time(self.function))
        self.streaming, self.last_used = self.function.streaming and data_plane, now
        self.on_change(self)
