"""Carries out `core.steps`, one step at a time for each pod, until the cluster agrees with its slot."""

import asyncio
import contextlib
import time

from controller.caches import Caches
from controller.core import pods, steps
from controller.core.fleet import Fleet
from controller.core.slot import Slot
from controller.keyring import Keyring
from controller.kube import patches
from controller.kube.client import ApiError, Conflict
from controller.kube.resources import PODS
from controller.kube.workqueue import Gate, WorkQueue
from controller.leader.functions import Functions
from controller.pools.services import Services
from controller.records import Pod
from shared import labels
from shared.wire import Json

PROBE_EVERY = 0.25


class Writer:
    def __init__(
        self,
        fleet: Fleet,
        caches: Caches,
        keyring: Keyring,
        functions: Functions,
        services: Services,
        gate: Gate,
    ) -> None:
        self.queue: WorkQueue[str] = WorkQueue("pods", self._reconcile, workers=32, gate=gate)
        self.run = self.queue.run
        self._fleet = fleet
        self._caches = caches
        self._keyring = keyring
        self._functions = functions
        self._services = services
        self._parting = False

    async def part(self, timeout: float) -> None:
        """Flushes what is recorded behind, and releases the unused holds."""
        self._parting = True
        for uid, slot in self._fleet.slots.items():
            if steps.parting_step(self._fleet, slot, time.monotonic()):
                self.queue.add(uid)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.queue.busy:
                    await asyncio.sleep(0.005)

    async def _reconcile(self, uid: str) -> None:
        fleet, now = self._fleet, time.monotonic()
        if (slot := fleet.slots.get(uid)) is None:
            return
        pods.review(fleet, slot, now)
        pod = slot.pod
        match steps.parting_step(fleet, slot, now) if self._parting else steps.next_step(fleet, slot, now):
            case steps.Seize(tags, notes):
                if self._parting:
                    slot.term = ""  # or the release would look like another's meddling
                metadata = {"resourceVersion": pod.version, "labels": tags, "annotations": notes}
                await self._patch(slot, {"metadata": metadata})
            case steps.Record(tags, notes):
                changes = patches.entries("labels", tags) + patches.entries("annotations", notes)
                await self._patch(slot, _unchanged(pod) + changes)
            case steps.Adopt():
                await self._functions.adopt(slot)
            case steps.Offer():
                await self._offer(slot)
            case steps.Discard():
                pods.fenced(fleet, slot, self._functions.longest_timeout(pod.environment), now)
            case steps.Wait(until):
                self.queue.add_after(uid, until - now)
            case steps.Delete(grace):
                await self._caches.api.delete(PODS.path(*pod.key), uid=uid, grace=grace)
                pods.lost(fleet, slot, time.monotonic())

    async def _offer(self, slot: Slot) -> None:
        fleet = self._fleet
        if not self._keyring.opens(slot.pod.key_id):
            fleet.drain(slot, "stale-key", time.monotonic())
        elif host := await self._services.reach(slot.pod):
            pods.held(fleet, slot, host, time.monotonic())
        else:
            self.queue.add_after(slot.pod.uid, PROBE_EVERY)

    async def _patch(self, slot: Slot, patch: Json | list[Json]) -> None:
        pod, cache = slot.pod, self._caches.pods
        try:
            cache.put(await self._caches.api.patch(PODS.path(*pod.key), patch))
        except ApiError as error:
            if error.status not in patches.STALE:
                raise
            current = await cache.read(pod.key)  # the watch may be stalled
            if current is None or current.uid != pod.uid:
                pods.lost(self._fleet, slot, time.monotonic())
            elif current.version == pod.version:
                raise
            else:
                raise Conflict(409, "the pod has changed") from error


def _unchanged(pod: Pod) -> list[Json]:
    """The conditions of a record: this pod, and nobody has fenced it."""
    if not pod.term:
        return [patches.test(pod.version, "resourceVersion")]
    return [patches.test(pod.uid, "uid"), patches.test(pod.term, "annotations", labels.TERM)]
