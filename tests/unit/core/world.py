"""What surrounds a fleet, as plain data: the true pods, a watch that lags, and loads in flight."""

import itertools
from collections import Counter, deque
from dataclasses import replace

from controller.core import on_pod, on_spec, pod_actions
from controller.core.pod_state import Phase
from controller.core.state import LeaderState
from controller.records import Key, Loaded, Pod
from controller.records.pod import DELETION_COST
from controller.settings import Settings
from shared import labels

POOL = Key("ns", "python")


class World:
    """It is the state's `Effects`, and plays the writer's part in `step`."""

    def __init__(self, environment, **settings):
        self.now = 1000.0
        self.settings = Settings(**settings)
        self.environment = environment
        self.functions = {}  # by UID
        self.pods = {}  # by UID
        self.asked = Counter()  # loads, by the pod's UID
        self.holds = {}  # (pod UID, function UID) -> (generation, restarts)
        self.deleting = lambda pod: None
        self._serial = itertools.count(1)
        self.lead()

    def lead(self):
        """A new leader, whose cache is current."""
        self.state = LeaderState(self.settings, f"term-{next(self._serial)}", self)
        self.claiming, self.loads, self.events, self.dirty = True, [], deque(), {}
        on_spec.environment_seen(self.state, self.environment, self.now)
        self.state.pool(POOL).template_hash = self.environment.runtime_hash
        for observed in self.pods.values():
            on_pod.seen(self.state, observed, self.now)
        for pod in list(self.state.pods.values()):
            self._adopt(pod)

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
        pass

    def add_pod(self, **fields):
        number, runtime = next(self._serial), self.environment.runtime_hash
        pod = Pod(Key("ns", f"pod-{number}"), f"uid-{number}", POOL, ip=f"10.0.0.{number}", stamp="stamp")
        self.pods[pod.uid] = pod
        return self.change(
            pod.uid, **{"template_hash": runtime, "runtime_hash": runtime, "ready": True, **fields}
        )

    def change(self, uid, **fields):
        self.pods[uid] = replace(self.pods[uid], version=str(next(self._serial)), **fields)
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

    def _show(self, observed):
        pod = self.state.pods.get(observed.uid)
        if pod is None or int(observed.version) > int(pod.observed.version):
            on_pod.seen(self.state, observed, self.now)

    def step(self, uid, *, reply=True, parting=False):
        """One run of the writer. Without `reply`, a write lands and its answer is lost."""
        self.dirty.pop(uid, None)
        if not (pod := self.state.pods.get(uid)):
            return
        on_pod.review(self.state, pod, self.now)
        true = self.pods.get(uid)
        match (pod_actions.parting_step if parting else pod_actions.next_step)(self.state, pod, self.now):
            case pod_actions.Seize(tags, notes) if true and true.version == pod.observed.version:
                pod.term = "" if parting else pod.term
                self._write(true, tags, notes, reply)
            case pod_actions.Record(tags, notes) if true and true.term == pod.observed.term:
                self._write(true, tags, notes, reply)
            case pod_actions.Adopt():
                self._adopt(pod)
            case pod_actions.Offer():
                on_pod.held(self.state, pod, pod.observed.ip, self.now)
            case pod_actions.Discard():
                on_pod.fenced(self.state, pod, 60, self.now)
            case pod_actions.Delete():
                self.deleting(pod)
                self.remove(uid)
                if reply:
                    on_pod.lost(self.state, pod, self.now)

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
        raise AssertionError("the writer never comes to rest")

    def _adopt(self, pod):
        functions = {r.uid: self.functions[r.uid] for r in pod.observed.loaded if r.uid in self.functions}
        on_pod.adopt(self.state, pod, functions, self.now)

    def _write(self, pod, tags, notes, reply):
        fields = {}
        for changed, key, field, read in (
            (tags, labels.STATE, "claimed", lambda value: value != labels.IDLE),
            (tags, labels.FUNCTION_UID, "function_uid", str),
            (tags, labels.SERVED, "served", bool),
            (notes, labels.TERM, "term", str),
            (notes, labels.LOADED, "loaded", Loaded.decode),
            (notes, labels.WEBSOCKET, "websocket", lambda value: int(value or 0)),
            (notes, DELETION_COST, "low_deletion_cost", bool),
        ):
            if key in changed:
                fields[field] = read(changed[key] or "")
        pod = self.change(pod.uid, **fields)
        if reply:
            self._show(pod)
