"""Judges a run by the world's own record: what pods were given, what callers got, and what was written.

It reads nothing of the leader's state.
"""

import math
from dataclasses import dataclass, field

from controller.records import Function
from tests.unit.core.cluster import Contents

DRAIN_TIMEOUT = 300


@dataclass(eq=False)
class Call:
    function: Function
    address: str
    pod: str
    until: float
    known: bool = True  # to the present leader
    recorded: bool = False  # the leader has since had the chance to write all that it knew


@dataclass
class Residence:
    """A function in a pod."""

    number: int  # in the order of loads
    since: float
    last_call: float | None = None
    idle: bool = False  # at some moment since the leader last wrote all that it knew
    outdated_at: float = math.inf  # in that order too
    has_replaced: bool = False
    excuses: set[str] = field(default_factory=set)  # for ending it with no replacement


class Judge:
    def __init__(self, world):
        self.world = world
        world.changing = self.check_write
        self.calls = []
        self.sockets = {}  # pods with an open websocket
        self.residences = {}  # by the UIDs of a pod and a function
        self.dead = set()  # pods whose runtime has ended, or that the leader cannot tell from such
        self.silent = set()  # pods that the present leader has found so
        self.evicted = {}  # when that was first asked for, by pod
        self.faulty = set()  # the UIDs of functions whose code has failed or crashed
        self.owed = set()  # the UIDs of functions that must be loaded again with no call
        self.exposed = set()  # function UIDs and entry points that have failed while better code was at hand
        self.withdrawn = set()  # Secrets that were rotated long ago
        self.granted = 0

    # The record

    def loaded(self, pod, uid):
        residence = self.residences[pod, uid] = Residence(next(self.world.serial), self.world.now)
        function = self.world.functions.get(uid)
        if function is None or self.world.contents[pod, uid].entrypoint != function.entrypoint:
            residence.excuses.add("it was edited while it loaded")
        if not (self.world.pods[pod].ready and self.world.shown[pod].ready):
            residence.excuses.add("it was unready")
        self.note_outdated()

    def excuse(self, why, *, pod=None, uid=None):
        for (where, who), residence in self.residences.items():
            if pod in (None, where) and uid in (None, who):
                residence.excuses.add(why)

    def edited(self, before, after):
        if after.rollout == "immediate" and any(
            contents.entrypoint != after.entrypoint
            for (_, uid), contents in self.world.contents.items()
            if uid == after.uid
        ):
            self.excuse("an immediate edit", uid=after.uid)
        if after.concurrency < before.concurrency or after.once_only or before.once_only:
            self.excuse("its limits", uid=after.uid)

    def at_fault(self, uid):
        """Its code may be taken out of service at once."""
        self.faulty.add(uid)
        self.excuse("its code failed", uid=uid)

    def note_outdated(self):
        """Call it after any change, and after any load."""
        world = self.world
        for (uid, who), residence in self.residences.items():
            pod, function = world.pods.get(uid), world.functions.get(who)
            if pod and function and residence.outdated_at == math.inf:
                current = world.contents[uid, who] == (function.entrypoint, world.code, world.secret)
                fit = pod.runtime_hash == world.environment.runtime_hash and pod.node not in world.cordoned
                fit = fit and uid not in self.evicted
                if not (current and fit) or world.environment.shared:
                    residence.outdated_at = next(world.serial)

    def eviction_asked(self, pod):
        self.evicted.setdefault(pod, self.world.now)
        self.note_outdated()

    def used(self, call):
        if residence := self.residences.get((call.pod, call.function.uid)):
            residence.last_call = self.world.now

    def time_will_pass(self, seconds):
        world, then = self.world, self.world.now + seconds
        for call in [call for call in self.calls if call.until <= then]:
            self.calls.remove(call)
            self.excuse("a call may still run in it", pod=call.pod)
        for (_, uid), residence in self.residences.items():
            if function := world.functions.get(uid):
                timeout = (
                    world.settings.idle_timeout if function.idle_timeout is None else function.idle_timeout
                )
                if residence.last_call is None or then >= residence.last_call + timeout:
                    residence.idle = True

    def everything_landed(self):
        for call in self.calls:
            call.recorded = True
        for residence in self.residences.values():
            residence.idle = residence.last_call is None and residence.idle

    def leader_changed(self):
        """A successor knows what was written, and the functions as they are."""
        world = self.world
        self.silent.clear()
        for call in self.calls:
            call.known = False
            if not call.recorded and (function := world.functions.get(call.function.uid)):
                call.until = min(call.until, world.now + function.timeout)
        self.calls = [call for call in self.calls if call.function.uid in world.functions or call.recorded]
        self.sockets = {uid: None for uid in self.sockets if uid in world.pods and world.pods[uid].websocket}
        for (pod, uid), residence in self.residences.items():
            function, records = world.functions.get(uid), world.pods[pod].loaded if pod in world.pods else ()
            recorded = function and (uid, function.generation) in [(r.uid, r.generation) for r in records]
            others = any(
                who == uid and where != pod and where in world.pods for where, who in self.residences
            )
            if not recorded or others or function.once_only:  # unknown, one too many, or perhaps spent
                residence.excuses.add("a failover")

    # The rules

    def check_answer(self, uid, outcome):
        if isinstance(outcome, str):
            self.check_address(uid, outcome)
        elif outcome.status in (408, 422):
            assert uid in self.faulty, f"a sound function was blamed: {outcome}"

    def check_address(self, uid, address):
        world, function = self.world, self.world.functions[uid]
        (pod,) = (pod for pod in world.shown.values() if address == f"{pod.ip}:8888")
        contents = world.contents[pod.uid, uid]  # so one whose load failed gets no call
        assert pod.ready and pod.stamp and not (pod.terminating or pod.finished), "it is known to be unfit"
        assert pod.uid not in self.silent, "it is known to be silent"
        assert function.rollout == "safe" or contents.entrypoint == function.entrypoint, "it has old code"
        assert (uid, contents.entrypoint) not in self.exposed, "it has code that is known to be bad"
        assert contents.secret not in self.withdrawn, "it has a Secret that should be out of use"
        self.calls.append(call := Call(function, address, pod.uid, world.now + function.timeout))
        self.used(call)
        self.granted += 1
        if function.once_only:
            self.excuse("it has had its call", pod=pod.uid, uid=uid)
        running = [c for c in self.calls if c.function.uid == uid and self.is_alive(c.pod)]
        here = [c for c in running if c.pod == pod.uid and (c.known or not world.environment.shared)]
        assert len(here) <= function.requests_per_pod, "it was lent past its limit"
        running = [call for call in running if call.known]
        assert len(running) <= function.concurrency * function.requests_per_pod, "it was lent past its limit"

    def is_alive(self, pod):
        return pod in self.world.pods and pod not in self.dead

    def check_write(self, before, after):
        if not self.is_alive(before.uid):
            return
        remaining = {record.uid for record in after.loaded} if after else set()
        for record in before.loaded:
            if record.uid not in remaining:
                self.check_retirement(before.uid, record.uid)
        if after is None:
            self.check_deletion(before.uid)

    def check_retirement(self, pod, uid):
        residence = self.residences[pod, uid]
        if residence.excuses or residence.idle:
            return
        successors = [
            other
            for (_, who), other in self.residences.items()
            if who == uid and other.number > residence.outdated_at and not other.has_replaced
        ]
        assert successors, f"{uid} was retired from {pod} before another pod had loaded it"
        successors[0].has_replaced = True  # each new pod stands for one old one

    def check_deletion(self, pod):
        now = self.world.now
        running = [call for call in self.calls if call.pod == pod and now < call.until]
        first_load = min((r.since for (where, _), r in self.residences.items() if where == pod), default=now)
        overdue = now >= first_load + DRAIN_TIMEOUT  # taps and websockets may not keep a pod for longer
        assert overdue or pod not in self.sockets, f"{pod} was deleted under a websocket"
        assert not running, f"{pod} was deleted under a call"

    def check_eviction(self, pod):
        """A pod that cannot be replaced holds it up for 30 s, and so do calls that began in that time."""
        world, due = self.world, self.evicted[pod] + 29
        if self.is_alive(pod) and pod in world.shown and world.shown[pod].ready and world.pods[pod].ready:
            began = [
                call.until - call.function.timeout for call in self.calls if call.pod == pod and call.known
            ]
            assert all(at >= due for at in began), f"{pod} was evicted under a call"
        self.dead.add(pod)

    def check_step(self):
        world = self.world
        self.note_outdated()
        assert all(uid in self.faulty for uid, _ in world.rollbacks), "a sound deploy was rolled back"
        assert world.environment.shared or max(world.asked.values(), default=0) <= 1, "a pod was loaded twice"

    def check_converged(self):
        """Given time, and pods and loads that work, all that serves is up to date."""
        world = self.world
        assert not world.waiters, "a caller still waits"
        for uid, function in world.functions.items():
            pods = [pod for pod in world.pods.values() if uid in [record.uid for record in pod.loaded]]
            assert pods or uid not in self.owed, "it was warm when it was edited, and is now cold"
            assert len(pods) <= function.concurrency, "it has more pods than its concurrency"
            for pod in pods:
                current = Contents(function.entrypoint, world.code, world.secret)
                assert world.contents[pod.uid, uid] == current, "it still has old code or an old Secret"
                assert pod.runtime_hash == world.environment.runtime_hash, "it still has an old runtime"

    def check_nothing_leaked(self):
        """Without its functions, only a pool's own pods are left."""
        world = self.world
        for pod in world.pods.values():
            assert not pod.loaded
            assert world.environment.shared or not (pod.claimed or world.asked[pod.uid]), f"{pod.uid} leaked"
