"""What surrounds a fleet, as plain data: the true pods, a watch that lags, and loads in flight."""

import itertools
from collections import Counter, deque
from dataclasses import replace

from controller.core import changes, pods, steps
from controller.core.fleet import Fleet
from controller.core.slot import Phase
from controller.records import Key, Loaded, Pod
from controller.records.pod import DELETION_COST
from controller.settings import Settings
from shared import labels

POOL = Key("ns", "python")


class World:
    """It is the fleet's `Effects`, and plays the writer's part in `step`."""

    def __init__(self, environment, **settings):
        self.now = 1000.0
        self.settings = Settings(**settings)
        self.environment = environment
        self.functions = {}  # by UID
        self.pods = {}  # by UID
        self.asked = Counter()  # loads, by the pod's UID
        self.holds = {}  # (pod UID, function UID) -> (generation, restarts)
        self.deleting = lambda slot: None
        self._serial = itertools.count(1)
        self.lead()

    def lead(self):
        """A new leader, whose cache is current."""
        self.fleet = Fleet(self.settings, f"term-{next(self._serial)}", self)
        self.claiming, self.loads, self.events, self.dirty = True, [], deque(), {}
        changes.environment_seen(self.fleet, self.environment, self.now)
        self.fleet.pool(POOL).template = self.environment.runtime
        for pod in self.pods.values():
            pods.seen(self.fleet, pod, self.now)
        for slot in list(self.fleet.slots.values()):
            self._adopt(slot)

    def may_claim(self):
        return self.claiming

    def load(self, instance, recipe, environment, ticket):
        self.asked[instance.slot.pod.uid] += 1
        self.loads.append(instance)

    def pod_changed(self, slot, delay=0):
        self.dirty[slot.pod.uid] = None

    def pool_changed(self, pool):
        pass

    def retired(self, slot, reason):
        pass

    def add_pod(self, **fields):
        number, runtime = next(self._serial), self.environment.runtime
        pod = Pod(Key("ns", f"pod-{number}"), f"uid-{number}", POOL, ip=f"10.0.0.{number}", stamp="stamp")
        self.pods[pod.uid] = pod
        return self.change(pod.uid, **{"template": runtime, "runtime": runtime, "ready": True, **fields})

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
            pods.removed(self.fleet, uid, self.now)

    def _show(self, pod):
        slot = self.fleet.slots.get(pod.uid)
        if slot is None or int(pod.version) > int(slot.pod.version):
            pods.seen(self.fleet, pod, self.now)

    def step(self, uid, *, reply=True, parting=False):
        """One run of the writer. Without `reply`, a write lands and its answer is lost."""
        self.dirty.pop(uid, None)
        if not (slot := self.fleet.slots.get(uid)):
            return
        pods.review(self.fleet, slot, self.now)
        true = self.pods.get(uid)
        match (steps.parting_step if parting else steps.next_step)(self.fleet, slot, self.now):
            case steps.Seize(tags, notes) if true and true.version == slot.pod.version:
                slot.term = "" if parting else slot.term
                self._write(true, tags, notes, reply)
            case steps.Record(tags, notes) if true and true.term == slot.pod.term:
                self._write(true, tags, notes, reply)
            case steps.Adopt():
                self._adopt(slot)
            case steps.Offer():
                pods.held(self.fleet, slot, slot.pod.ip, self.now)
            case steps.Discard():
                pods.fenced(self.fleet, slot, 60, self.now)
            case steps.Delete():
                self.deleting(slot)
                self.remove(uid)
                if reply:
                    pods.lost(self.fleet, slot, self.now)

    def settle(self):
        """Until the watch has caught up and nothing is left to write."""
        self.dirty |= {uid: None for uid, slot in self.fleet.slots.items() if slot.phase is Phase.DRAINING}
        for _ in range(10_000):
            if self.events:
                self.deliver()
            elif self.dirty:
                self.step(next(iter(self.dirty)))
            else:
                return
        raise AssertionError("the writer never comes to rest")

    def _adopt(self, slot):
        functions = {r.uid: self.functions[r.uid] for r in slot.pod.loaded if r.uid in self.functions}
        pods.adopt(self.fleet, slot, functions, self.now)

    def _write(self, pod, tags, notes, reply):
        fields = {}
        for changed, key, field, read in (
            (tags, labels.STATE, "claimed", lambda value: value != labels.IDLE),
            (tags, labels.FUNCTION_UID, "function_uid", str),
            (tags, labels.SERVED, "served", bool),
            (notes, labels.TERM, "term", str),
            (notes, labels.LOADED, "loaded", Loaded.decode),
            (notes, labels.WEBSOCKET, "websocket", lambda value: int(value or 0)),
            (notes, DELETION_COST, "cheap", bool),
        ):
            if key in changed:
                fields[field] = read(changed[key] or "")
        pod = self.change(pod.uid, **fields)
        if reply:
            self._show(pod)
