"""The true state of a simulated cluster: its pods, what they have been given, and a watch that lags."""

import copy
import itertools
from collections import Counter, deque
from typing import NamedTuple

import jsonpatch

from controller.kube.client import ApiError, NotFound
from controller.records import Key, Pod
from shared import labels
from shared.podspec.safety import STATE_VOLUME

POOL = Key("ns", "python")


class Contents(NamedTuple):
    """What a load puts into a pod."""

    entrypoint: str
    code: str
    secret: str


class Cluster:
    def __init__(self, environment):
        self.now = 1000.0
        self.environment = environment
        self.pods = {}  # by UID, which is also the name
        self.events = deque()  # that the watch has yet to deliver
        self.asked = Counter()  # loads, by the pod's UID
        self.contents = {}  # by the UIDs of a pod and a function
        self.fetcher = "builtin"
        self.changing = lambda before, after: None  # by a controller's write. `after` is None for a deletion
        self.serial = itertools.count(1)
        self.replies = True  # else a write lands, and its answer is lost
        self._manifests = {}

    def add_pod(self, *, stamp="stamp", term="", ready=True, **fields):
        number, runtime = next(self.serial), self.environment.runtime_hash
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
                "annotations": annotations | {labels.FETCHER: self.fetcher},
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

    def change(self, uid, *, ready=None, restarts=None, node=None, owned=None, phase=None, ip=None):
        raw = self._manifests[uid]
        (container,) = raw["status"]["containerStatuses"]
        owners = None if owned is None else [{"kind": "ReplicaSet"}] * owned
        for place, key, value in (
            (container, "ready", ready),
            (container, "restartCount", restarts),
            (raw["spec"], "nodeName", node),
            (raw["metadata"], "ownerReferences", owners),
            (raw["status"], "phase", phase),
            (raw["status"], "podIP", ip),
        ):
            if value is not None:
                place[key] = value
        raw["metadata"]["resourceVersion"] = str(next(self.serial))
        self.pods[uid] = Pod.parse(raw)
        self.events.append((uid, self.pods[uid]))
        return self.pods[uid]

    def crash(self, uid, code=1, reason="Error"):
        (container,) = self._manifests[uid]["status"]["containerStatuses"]
        container["lastState"] = {"terminated": {"exitCode": code, "reason": reason}}
        self.change(uid, restarts=container["restartCount"] + 1)

    def evict(self, uid):
        """As a kubelet does when its node is short of memory."""
        self._manifests[uid]["status"]["reason"] = "Evicted"
        self.change(uid, phase="Failed", ready=False)

    def terminate(self, uid):
        self._manifests[uid]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
        self.change(uid)

    def remove(self, uid):
        if self.pods.pop(uid, None):
            self.events.append((uid, None))

    # The API server

    def patch(self, path, patch):
        uid = path.rpartition("/")[2]
        if uid not in self.pods:
            raise NotFound(404, "no such pod")
        raw, before = self._manifests[uid], self.pods[uid]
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
        self.changing(before, after := self.change(uid))
        return self._answer(after)

    def delete(self, path, *, uid, grace):
        if uid in self.pods:
            self.changing(self.pods[uid], None)
        self.remove(uid)
        self._answer(None)

    def _answer(self, reply):
        if not self.replies:
            raise ApiError(0, "the reply was lost")
        return reply
