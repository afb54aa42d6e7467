"""A leader in a simulated cluster, with the owners, callers and fetchers around it, on virtual time.

The real Context and PodReconciler run in it. Nothing blocks here, so one run is one plain call.
"""

import contextlib
from dataclasses import replace
from types import SimpleNamespace

from controller.causes import Cause
from controller.core.events import adoption, health
from controller.core.events import call as call_events
from controller.core.events import load as load_events
from controller.core.events import node as node_events
from controller.core.events import pod as pod_events
from controller.core.events import pool as pool_events
from controller.core.events import spec as spec_events
from controller.core.events import time as time_events
from controller.core.function.calls import Counted
from controller.core.function.state import Waiter
from controller.core.pod.holding import FenceReply
from controller.core.pool import surplus
from controller.core.pool.update import Stage, Update
from controller.core.resolve import Catalog, Missing
from controller.core.state import LeaderState
from controller.kube.client import ApiError
from controller.leader.context import Context
from controller.leader.fetchers import NoAnswer
from controller.leader.pod.reconciler import PodReconciler
from controller.problem import Blocked, Owner, Problem
from controller.records import ContentDigest, Environment, Function, Key, Mount, Node, Package
from controller.settings import Settings
from shared.protocol import Inspected
from tests.unit.core.cluster import POOL, Cluster, Contents

PACKAGE, SECRET = Key("ns", "package"), Key("ns", "secret")
ENVIRONMENT = Environment(POOL, "env", poolsize=1, runtime_hash="runtime")
FUNCTION = Function(Key("ns", "f"), "uid", environment=POOL, package=PACKAGE, secrets=(Mount(SECRET),))
QUOTA = Problem(Cause.QUOTA, "the quota is full", Owner.POOL, lasting=False)
FAILURES = {
    "check": Problem(Cause.CHECK_FAILED, "it failed its check"),
    408: Problem(Cause.LOAD_TIMEOUT, "it broke"),
    422: Problem(Cause.LOAD_FAILED, "it broke"),
    502: Problem(Cause.LOAD_FAILED, "it broke", Owner.POD),
}


def returning(function):
    async def call(*arguments, **options):
        return function(*arguments, **options)

    return call


class World(Cluster):
    """It is the state's `Effects`."""

    def __init__(self, environment=ENVIRONMENT, **settings):
        super().__init__(environment)
        self.settings = Settings(**settings)
        self.functions = {}  # by UID
        self.code, self.secret = "code", "secret"  # of the one Package and the one Secret; None if missing
        self.build = ""  # that Package's status
        self.literals = None  # those in memory by digest, if the Package has one
        self.cordoned = set()
        self.fetchers_answer = True
        self.crashes, self.rollbacks = [], []
        self.retirements = {}  # pod UID -> (reason, time)
        self.state = None
        self.lead()

    def lead(self, *, census=True):
        """A new leader, whose cache is current. In its census, the fetchers find no call."""
        calls = adoption.calls_to_hand_over(self.state) if self.state and self.state.stopping else None
        self.state = LeaderState(self.settings, f"term-{next(self.serial)}", self, calls)
        self.claiming, self.loads, self.dirty, self.timers = True, [], {}, {}
        self.shown, self.orders, self.waiters, self.suspects = {}, {}, {}, []
        self.events.clear()
        caches = SimpleNamespace(
            api=SimpleNamespace(patch=returning(self.patch), delete=returning(self.delete)),
            pods=SimpleNamespace(put=self._show, read=returning(self._read)),
        )
        keyring = SimpleNamespace(opens=lambda key_id: True)
        fetchers = SimpleNamespace(fence=returning(self._fence), session=None)
        self.context = Context(self.state, caches, keyring, fetchers, None, returning(bool), lambda: self.now)
        self.apply = self.context.apply
        adopter = SimpleNamespace(
            adopt=returning(self._adopt),
            longest_timeout=self._longest_timeout,
            recall_failure=returning(self._recall),
        )
        services = SimpleNamespace(reach=returning(lambda pod: 0), host=lambda pod: pod.ip)
        self._reconciler = PodReconciler(self.context, adopter, services)
        self._reconciler.queue = SimpleNamespace(add_after=self._set_timer)
        self.state.namespace_uids["ns"] = "namespace"
        self.cordon(*self.cordoned)
        self.edit_environment()
        for observed in self.pods.values():
            self._show(observed)
        for known in list(self.state.pods.values()):
            self._adopt(known)
        self.sync_all()
        if census:
            self.take_census()

    def stop_cleanly(self):
        self.state.stopping = self._reconciler._parting = True
        for uid in list(self.state.pods):
            self.step(uid)

    def set_lease(self, valid):
        self.claiming = valid
        self.apply(pool_events.lease_renewed, self.pool)

    def wake_everything(self):
        """Which changes nothing, unless the core has forgotten to mark something."""
        for known in self.state.pods.values():
            known.touch(functions_too=True)
        self.apply(lambda state, now: state.agenda.mark(*state.functions.values(), self.pool))

    # Effects

    def holds_lease(self):
        return self.claiming

    def load(self, load):
        where, inputs = load.specialization.pod.observed.uid, load.inputs
        self.asked[where] += 1
        self.loads.append(load)
        contents = Contents(inputs.function.entrypoint, inputs.package.digest, self.secret)
        self.orders[id(load)] = where, inputs.function.uid, contents

    def pod_changed(self, pod, delay):
        self.dirty[pod.observed.uid] = None

    def pool_changed(self, pool):
        pass

    def function_changed(self, function):
        pass

    def overdue(self, item):
        self.suspects.append(item)

    def failed(self, function, failure):
        self.crashes.append(failure)

    def rolled_back(self, function, problem):
        self.rollbacks.append((function.spec.uid, problem.cause))

    def retired(self, pod, reason):
        self.retirements[pod.observed.uid] = reason, self.now

    # Owners and operators

    def store(self, function=FUNCTION, **changes):
        """Creates the Function, or edits its spec."""
        function = self.functions.get(function.uid, function)
        self.functions[function.uid] = replace(function, generation=function.generation + 1, **changes)
        return self.sync(function.uid)

    def delete_function(self, uid):
        stored = self.functions.pop(uid)
        if function := self.state.functions.get(uid):
            self.apply(spec_events.function_gone, function, Missing("Function", stored.key).problem)
        return stored

    @property
    def catalog(self):
        package = Package(PACKAGE, archive={"url": "here"}, digest=self.code, build=self.build)
        packages = {PACKAGE: replace(package, literal_size=0 if self.literals is None else 8)}
        secrets = {SECRET: ContentDigest(SECRET, self.secret)} if self.secret else {}
        catalog = Catalog(self.settings, {POOL: self.environment}, packages, secrets, {})
        return replace(catalog, literal=lambda package: self.literals.get(package.digest, ""))

    def sync(self, uid):
        try:
            outcome = self.catalog.resolve(self.functions[uid])
        except Blocked as refusal:
            outcome = refusal.problem
        return self.apply(spec_events.function_seen, self.functions[uid], outcome, self.catalog)

    def sync_all(self):
        for uid in self.functions:
            self.sync(uid)

    def rotate_secret(self):
        self.secret = f"secret-{next(self.serial)}"
        self.sync_all()

    def edit_environment(self, **changes):
        self.environment = replace(self.environment, **changes)
        self.apply(spec_events.environment_seen, self.environment)
        self.resize()
        self.apply(pool_events.template_built, self.pool, self.environment.runtime_hash)

    def cordon(self, *nodes):
        names, self.cordoned = self.cordoned | set(nodes), set(nodes)
        for name in names:
            self.apply(node_events.seen, Node(name, taints=frozenset([Node.CORDON] * (name in nodes))))

    def ask_eviction(self, uid):
        """Gives why the pod must stay, if it must."""
        known = self.state.pods.get(uid)
        return self.apply(node_events.eviction_asked, known) if known else ""

    def silence(self, node):
        """The leader finds that none of its pods answers."""
        self.apply(node_events.fell_silent, list(self.state.node(node).pods), True)

    def take_census(self, running=lambda pod: 0):
        for uid, known in list(self.state.pods.items()):
            self.apply(pod_events.census_taken, known, running(uid))

    # Callers and fetchers

    def call(self, uid="uid", *, caller="", fresh=False, answer=None):
        """As the allocator does it. Gives a list that gets the outcome, unless `answer` is to get it."""
        outcomes = []
        answer = answer or outcomes.append
        if address := self.apply(call_events.lend, self.functions[uid], caller, fresh):
            answer(address)
            return outcomes

        def answer_once(outcome):
            del self.waiters[waiter]
            answer(outcome)

        waiter = Waiter(answer_once, self.now, fresh, caller=caller)
        self.waiters[waiter] = function = self.sync(uid)
        try:
            self.apply(call_events.wait, function, waiter)
        except Blocked as refusal:
            answer_once(refusal.problem)
        return outcomes

    def time_out(self, waiter):
        """Gives what the caller is told."""
        return self.apply(call_events.timed_out, self.waiters.pop(waiter), waiter)

    def untap(self, address, uid="uid", caller="", still_running=True, calls_seen=None):
        self.apply(call_events.release, uid, address, caller)
        while self.suspects:  # as the watchdog does
            if (item := self.suspects.pop()).pod.observed.uid in self.pods and self.fetchers_answer:
                leases = item.leases.total
                self.apply(health.overrun_checked, item, leases, Inspected(int(still_running), 0, calls_seen))

    def count_calls(self, calls, errors, uid="uid", since=None):
        """As the routers have, just now."""
        self.apply(health.calls_counted, self.state.functions[uid], since or self.now, Counted(calls, errors))

    def tap(self, address, uid="uid", caller=""):
        return self.apply(call_events.tap, uid, address, caller)

    def socket_event(self, uid, event):
        if known := self.state.pods.get(uid):
            self.apply(pod_events.socket_event, known, event)

    def land(self, load):
        """The load takes effect in its pod."""
        where, function, contents = self.orders[id(load)]
        self.contents[where, function] = contents

    def end_load(self, load=None, status=200, content=""):
        """The oldest, unless one is given. Gives its pod's address."""
        load = load or self.loads[0]
        self.loads = [other for other in self.loads if other is not load]
        if content:
            self.apply(load_events.fetched, load, content)
        if status in (200, "check"):
            self.land(load)
        if status == 200:
            self.apply(load_events.succeeded, load)
        else:
            self.apply(load_events.failed, load, FAILURES[status])
        return load.specialization.address

    def pass_time(self, seconds):
        """Then the leader's timers fire, once each."""
        self.now += seconds
        for function in list(self.state.functions.values()):
            self.apply(time_events.sweep_function, function)
        self.apply(time_events.functions_swept)
        for known in list(self.state.pods.values()):
            self.apply(time_events.sweep_pod, known)
        self.resize()
        self.apply(time_events.background_turn)

    # The pool's Deployment

    @property
    def pool(self):
        return self.state.pool(POOL)

    def resize(self):
        return self.apply(pool_events.resize, self.pool, None)

    def diagnose(self, refused=None):
        self.apply(pool_events.diagnose, self.pool, refused)

    def fill_pool(self, **fields):
        """As its ReplicaSet would."""
        self.settle()
        runtime = self.environment.runtime_hash
        missing = self.resize() - sum(not p.claimed and p.runtime_hash == runtime for p in self.pods.values())
        added = [self.add_pod(**fields) for _ in range(missing)]
        self.settle()
        return added

    def update_pool(self, scale_down):
        """`scale_down` is called when the controller would let the ReplicaSet delete pods."""
        for _ in range(2):
            self.apply(pool_events.update_advanced, self.pool, Update(Stage.WITHDRAWING))
            self.apply(pool_events.withdraw, self.pool)
            self.settle()
        assert surplus.cleared(self.pool)
        scale_down()
        self.apply(pool_events.update_advanced, self.pool, Update())
        self.apply(pool_events.remove_surplus, self.pool)

    # The watch and the reconciler

    def deliver(self):
        uid, observed = self.events.popleft()
        if observed:
            self._show(observed)
        else:
            self.apply(pod_events.removed, uid)

    def step(self, uid, *, reply=True):
        """One run of the reconciler. Without `reply`, a write lands and its answer is lost."""
        self.dirty.pop(uid, None)
        self.replies = reply
        try:
            with contextlib.suppress(StopIteration):
                self._reconciler.reconcile(uid).send(None)
                raise AssertionError("the reconciler awaits something that is not in this world")
        except ApiError:
            self.dirty[uid] = None  # as its queue would

    def settle(self):
        """Until the watch has caught up and nothing is left to write."""
        for uid in [uid for uid, due in self.timers.items() if due <= self.now]:
            self.dirty[uid] = self.timers.pop(uid)
        for _ in range(10_000):
            if self.events:
                self.deliver()
            elif self.dirty:
                self.step(next(iter(self.dirty)))
            else:
                return
        raise AssertionError("the reconciler never comes to rest")

    def _set_timer(self, uid, delay):
        self.timers[uid] = min(self.now + delay, self.timers.get(uid, float("inf")))

    def _show(self, observed):
        known = self.shown.get(observed.uid)
        if known is None or int(observed.version) > int(known.version):
            self.shown[observed.uid] = observed
            self.apply(pod_events.seen, observed)

    def _read(self, key):
        if observed := self.pods.get(key.name):
            self._show(observed)
        return observed

    def _fence(self, pod, host):
        if not (self.fetchers_answer and pod.observed.uid in self.pods):
            raise NoAnswer("it is silent")
        return FenceReply.USED if self.asked[pod.observed.uid] else FenceReply.UNUSED

    def _adopt(self, pod):
        functions = {r.uid: self.sync(r.uid) for r in pod.observed.loaded if r.uid in self.functions}
        self.apply(adoption.adopt, pod, functions)

    def _recall(self, pod):
        uid = pod.observed.failure.uid
        self.apply(adoption.recall_failure, pod, self.sync(uid) if uid in self.functions else None)

    def _longest_timeout(self, environment):
        return max((function.timeout for function in self.functions.values()), default=60)
