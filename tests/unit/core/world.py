"""What surrounds a leader's state: the true pods, a watch that lags, loads in flight, and a clock.

The real PodReconciler runs in it. Nothing that it awaits here ever blocks, so one run is one plain call.
"""

import contextlib
import copy
import itertools
from collections import Counter, deque
from types import SimpleNamespace
from unittest import mock

import jsonpatch

from controller.core import on_pod, on_spec
from controller.core.pod_state import Phase
from controller.core.state import LeaderState
from controller.kube.client import ApiError, NotFound
from controller.leader import pod_reconciler
from controller.records import Key, Pod
from controller.settings import Settings
from shared import labels

POOL = Key("ns", "python")


def returning(function):
    async def call(*arguments, **options):
        return function(*arguments, **options)

    return call


class World:
    """It is the state's `Effects`, and the reconciler's API server."""

    def __init__(self, environment, **settings):
        self.now = 1000.0
        self.settings = Settings(**settings)
        self.environment = environment
        self.functions = {}  # by UID
        self.pods = {}  # by UID, which is also the name
        self.asked = Counter()  # loads, by the pod's UID
        self.deleting = lambda uid: None
        self.retirements = {}  # pod UID -> (reason, time)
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
        functions = SimpleNamespace(adopt=returning(self._adopt), longest_timeout=self._longest_timeout)
        keyring = SimpleNamespace(opens=lambda key_id: True)
        services = SimpleNamespace(reach=returning(lambda pod: pod.ip))
        self._reconciler = pod_reconciler.PodReconciler(
            self.state, caches, keyring, functions, services, returning(lambda: None)
        )
        self._reconciler.queue = SimpleNamespace(add_after=lambda uid, delay: None)
        on_spec.environment_seen(self.state, self.environment, self.now)
        self.state.pool(POOL).template_hash = self.environment.runtime_hash
        for pod in self.pods.values():
            on_pod.seen(self.state, pod, self.now)
        for pod in list(self.state.pods.values()):
            self._adopt(pod)

    # Effects

    def may_claim(self):
        return self.claiming

    def load(self, specialization, resolved, environment, waiter):
        self.asked[specialization.pod.observed.uid] += 1
        self.loads.append(specialization)

    def pod_changed(self, pod, delay=0):
        self.dirty[pod.observed.uid] = None

    def pool_changed(self, pool):
        pass

    def retired(self, pod, reason):
        self.retirements[pod.observed.uid] = reason, self.now

    # The cluster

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
            "spec": {"containers": [{"name": "runtime"}]},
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

    def _adopt(self, pod):
        specs = {r.uid: self.functions[r.uid] for r in pod.observed.loaded if r.uid in self.functions}
        on_pod.adopt(self.state, pod, specs, self.now)

    def _longest_timeout(self, environment):
        return max((function.timeout for function in self.functions.values()), default=60)
