"""What surrounds a leader's state: the true pods, a watch that lags, loads in flight, and a clock.

The real PodReconciler runs in it. Nothing that it awaits here ever blocks, so one run is one plain call.
"""

import contextlib
import copy
import itertools
from collections import Counter, deque
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import jsonpatch

from controller.causes import Cause
from controller.core import evidence, on_call, on_load, on_pod, on_pool, on_spec, reaper
from controller.core.errors import Blocked
from controller.core.function_state import Waiter
from controller.core.pod_state import FenceReply, Phase
from controller.core.resolve import Catalog
from controller.core.state import LeaderState
from controller.kube.client import ApiError, NotFound
from controller.leader.pod import reconciler as pod_reconciler
from controller.records import ContentDigest, Environment, Function, Key, Mount, Package, Pod
from controller.settings import Settings
from shared import labels
from shared.podspec.safety import STATE_VOLUME

POOL, PACKAGE, SECRET = Key("ns", "python"), Key("ns", "package"), Key("ns", "secret")
ENVIRONMENT = Environment(POOL, "env", poolsize=1, runtime_hash="runtime")
FUNCTION = Function(Key("ns", "f"), "uid", environment=POOL, package=PACKAGE, secrets=(Mount(SECRET),))


def returning(function):
    async def call(*arguments, **options):
        return function(*arguments, **options)

    return call


class World:
    """It is the state's `Effects`, and the reconciler's API server."""

    def __init__(self, environment=ENVIRONMENT, **settings):
        self.now = 1000.0
        self.settings = Settings(**settings)
        self.environment = environment
        self.functions = {}  # by UID
        self.code, self.secret = "code", "secret"  # of the one Package and the one Secret; None if missing
        self.build = ""  # that Package's status
        self.cordoned = set()
        self.pods = {}  # by UID, which is also the name
        self.asked = Counter()  # loads, by the pod's UID
        self.fetchers_can_fence = True
        self.crashes = []
        self.deleting = lambda uid: None
        self.retirements = {}  # pod UID -> (reason, time)
        self.retiring = lambda pod, reason: None
        self._manifests = {}
        self._replies = True
        self._serial = itertools.count(1)
        self.lead()

    def lead(self):
        """A new leader, whose cache is current."""
        self.state = LeaderState(self.settings, f"term-{next(self._serial)}", self)
        self.claiming, self.loads, self.events, self.dirty = True, [], deque(), {}
        caches = SimpleNamespace(
            api=SimpleNamespace(patch=returning(self._patch), delete=returning(self._delete)),
            pods=SimpleNamespace(put=self._show, read=returning(self._read)),
        )
        functions = SimpleNamespace(
            adopt=returning(self._adopt),
            longest_timeout=self._longest_timeout,
            recall_failure=returning(self._recall),
        )
        keyring = SimpleNamespace(opens=lambda key_id: True)
        services = SimpleNamespace(reach=returning(lambda pod: 0), host=lambda pod: pod.ip)
        self._reconciler = pod_reconciler.PodReconciler(
            self.state,
            caches,
            keyring,
            functions,
            services,
            SimpleNamespace(fence=returning(self._fence)),
            returning(lambda: None),
        )
        self._reconciler.queue = SimpleNamespace(add_after=lambda uid, delay: None)
        self.state.namespace_uids["ns"] = "namespace"
        self.cordon(*self.cordoned)
        self.edit_environment()
        for pod in self.pods.values():
            on_pod.seen(self.state, pod, self.now)
        for pod in list(self.state.pods.values()):
            self._adopt(pod)
        self.sync_all()

    # Effects

    def holds_lease(self):
        return self.claiming

    def load(self, load):
        self.asked[load.specialization.pod.observed.uid] += 1
        self.loads.append(load)

    def pod_changed(self, pod, delay=0):
        self.dirty[pod.observed.uid] = None

    def pool_changed(self, pool):
        pass

    def function_changed(self, function):
        pass

    def crashed(self, function, failure):
        self.crashes.append(failure)

    def retired(self, pod, reason):
        self.retiring(pod, reason)
        self.retirements[pod.observed.uid] = reason, self.now

    # What owners and callers do

    def store(self, function=FUNCTION, **changes):
        """Creates the Function, or edits its spec."""
        function = self.functions.get(function.uid, function)
        self.functions[function.uid] = replace(function, generation=function.generation + 1, **changes)
        return self.sync(function.uid)

    @property
    def catalog(self):
        packages = {PACKAGE: Package(PACKAGE, archive={"url": "here"}, digest=self.code, build=self.build)}
        secrets = {SECRET: ContentDigest(SECRET, self.secret)} if self.secret else {}
        return Catalog(self.settings, {POOL: self.environment}, packages, secrets, {})

    def sync(self, uid):
        try:
            outcome = self.catalog.resolve(self.functions[uid])
        except Blocked as refusal:
            outcome = refusal
        return on_spec.function_seen(self.state, self.functions[uid], outcome, self.now)

    def sync_all(self):
        for uid in self.functions:
            self.sync(uid)

    def rotate_secret(self):
        self.secret = f"secret-{next(self._serial)}"
        self.sync_all()

    def edit_environment(self, **changes):
        self.environment = replace(self.environment, **changes)
        on_spec.environment_seen(self.state, self.environment, self.now)
        on_pool.resize(self.state, self.pool, None, self.now)
        on_pool.set_template(self.state, self.pool, self.environment.runtime_hash)

    def cordon(self, *nodes):
        self.cordoned = set(nodes)
        on_pod.cordons_seen(self.state, self.cordoned, self.now)

    def call(self, uid="uid", *, caller="", fresh=False, answer=None):
        """As the allocator does it. Gives a list that gets the outcome, unless `answer` is to get it."""
        outcomes = []
        answer = answer or outcomes.append
        if address := on_call.lend(self.state, self.functions[uid], self.now, caller, fresh=fresh):
            answer(address)
            return outcomes
        try:
            on_call.wait(self.state, self.sync(uid), Waiter(answer, self.now, fresh, caller=caller), self.now)
        except Blocked as refusal:
            answer(refusal)
        return outcomes

    def untap(self, address, uid="uid", caller=""):
        on_call.release(self.state, uid, address, self.now, caller)

    def end_load(self, load=None, status=200):
        """The oldest, unless one is given. Gives its pod's address."""
        self.loads.remove(load := load or self.loads[0])
        if status == 200:
            on_load.succeeded(self.state, load, self.now)
        else:
            on_load.failed(self.state, load, Blocked(status, Cause.LOAD_FAILED, "it broke"), self.now, 0)
        return load.specialization.record.address

    def pass_time(self, seconds):
        """Then the leader's timers fire, once each."""
        self.now += seconds
        for function in list(self.state.functions.values()):
            reaper.sweep_function(self.state, function, self.now)
        for pod in list(self.state.pods.values()):
            reaper.sweep_pod(self.state, pod, self.now)
        on_pool.resize(self.state, self.pool, None, self.now)
        self.state.start_background_load(self.now)

    # The cluster

    @property
    def pool(self):
        return self.state.pool(POOL)

    def fill_pool(self, **fields):
        """As its ReplicaSet would."""
        self.settle()
        wanted = on_pool.resize(self.state, self.pool, None, self.now)
        runtime = self.environment.runtime_hash
        missing = wanted - sum(not pod.claimed and pod.runtime_hash == runtime for pod in self.pods.values())
        added = [self.add_pod(**fields) for _ in range(missing)]
        self.settle()
        return added

    def add_pod(self, *, stamp="stamp", term="", ready=True, **fields):
        number, runtime = next(self._serial), self.environment.runtime_hash
        annotations = {labels.ENVIRONMENT: str(POOL), labels.CONTAINER: "runtime", labels.STAMP: stamp}
        annotations |= {labels.TEMPLATE: runtime, labels.RUNTIME: runtime, labels.TERM: term}
        uid = f"pod-{number}"
        self._manifests[uid] = {
            "metadata": {
                "namespace": "ns",
                "name": uid,
                "uid": uid,
                "creationTimestamp": None,
                "labels": {labels.STATE: labels.IDLE, labels.ENVIRONMENT_UID: self.environment.uid},
                "annotations": annotations,
            },
            "spec": {
                "containers": [
                    {"name": "runtime", "volumeMounts": [{"name": STATE_VOLUME, "subPath": "code"}]}
                ]
            },
            "status": {
                "podIP": f"10.0.0.{number}",
                "conditions": [{"type": "Ready", "status": "True"}],
                "containerStatuses": [{"name": "runtime", "restartCount": 0}],
            },
        }
        return self.change(uid, ready=ready, **fields)

    def change(self, uid, *, ready=None, restarts=None, node=None, owned=None):
        raw = self._manifests[uid]
        (container,) = raw["status"]["containerStatuses"]
        owners = None if owned is None else [{"kind": "ReplicaSet"}] * owned
        for place, key, value in (
            (container, "ready", ready),
            (container, "restartCount", restarts),
            (raw["spec"], "nodeName", node),
            (raw["metadata"], "ownerReferences", owners),
        ):
            if value is not None:
                place[key] = value
        raw["metadata"]["resourceVersion"] = str(next(self._serial))
        self.pods[uid] = Pod.parse(raw)
        self.events.append((uid, self.pods[uid]))
        return self.pods[uid]

    def crash(self, uid, code=1, reason="Error"):
        (container,) = self._manifests[uid]["status"]["containerStatuses"]
        container["lastState"] = {"terminated": {"exitCode": code, "reason": reason}}
        self.change(uid, restarts=container["restartCount"] + 1)

    def remove(self, uid):
        if self.pods.pop(uid, None):
            self.events.append((uid, None))

    def deliver(self):
        uid, pod = self.events.popleft()
        if pod:
            self._show(pod)
        else:
            on_pod.removed(self.state, uid, self.now)

    def step(self, uid, *, reply=True, parting=False):
        """One run of the reconciler. Without `reply`, a write lands and its answer is lost."""
        self.dirty.pop(uid, None)
        self._replies, self._reconciler._parting = reply, parting
        with mock.patch.object(pod_reconciler, "time", SimpleNamespace(monotonic=lambda: self.now)):
            try:
                with contextlib.suppress(StopIteration):
                    self._reconciler.reconcile(uid).send(None)
                    raise AssertionError("the reconciler awaits something that is not in this world")
            except ApiError:
                self.dirty[uid] = None  # as its queue would

    def settle(self):
        """Until the watch has caught up and nothing is left to write."""
        self.dirty |= {uid: None for uid, pod in self.state.pods.items() if pod.phase is Phase.DRAINING}
        for _ in range(10_000):
            if self.events:
                self.deliver()
            elif self.dirty:
                self.step(next(iter(self.dirty)))
            else:
                return
        raise AssertionError("the reconciler never comes to rest")

    # What the reconciler calls

    def _show(self, pod):
        known = self.state.pods.get(pod.uid)
        if known is None or int(pod.version) > int(known.observed.version):
            on_pod.seen(self.state, pod, self.now)

    def _read(self, key):
        if pod := self.pods.get(key.name):
            self._show(pod)
        return pod

    def _patch(self, path, patch):
        uid = path.rpartition("/")[2]
        if uid not in self.pods:
            raise NotFound(404, "no such pod")
        raw = self._manifests[uid]
        if isinstance(patch, list):
            try:
                self._manifests[uid] = raw | jsonpatch.apply_patch({"metadata": raw["metadata"]}, patch)
            except jsonpatch.JsonPatchException as error:
                raise ApiError(422, str(error)) from None
        else:
            changes = copy.copy(patch["metadata"])
            if changes.pop("resourceVersion") != raw["metadata"]["resourceVersion"]:
                raise ApiError(409, "the pod has changed")
            for field, entries in changes.items():
                merged = raw["metadata"][field] | entries
                raw["metadata"][field] = {key: value for key, value in merged.items() if value is not None}
        return self._answer(self.change(uid))

    def _delete(self, path, *, uid, grace):
        self.deleting(uid)
        self.remove(uid)
        self._answer(None)

    def _answer(self, reply):
        if not self._replies:
            raise ApiError(0, "the reply was lost")
        return reply

    def _fence(self, pod, host):
        if not (self.fetchers_can_fence and pod.observed.uid in self.pods):
            return FenceReply.NONE
        return FenceReply.USED if self.asked[pod.observed.uid] else FenceReply.UNUSED

    def _adopt(self, pod):
        functions = {r.uid: self.sync(r.uid) for r in pod.observed.loaded if r.uid in self.functions}
        on_pod.adopt(self.state, pod, functions, self.now)

    def _recall(self, pod):
        uid = pod.observed.failure.uid
        evidence.inherit(self.state, pod, self.sync(uid) if uid in self.functions else None, 0, self.now)

    def _longest_timeout(self, environment):
        return max((function.timeout for function in self.functions.values()), default=60)
