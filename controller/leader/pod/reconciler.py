"""Carries out `core.pod_actions`, one at a time for each pod, until the cluster agrees with its state."""

import asyncio
import contextlib
import time

from controller.caches import Caches
from controller.causes import RetireReason
from controller.core import on_pod, pod_actions
from controller.core.pod_state import FenceReply, PodState
from controller.core.state import LeaderState
from controller.keyring import Keyring
from controller.kube import patches
from controller.kube.client import ApiError, Conflict
from controller.kube.resources import PODS
from controller.kube.workqueue import Gate, WorkQueue
from controller.leader.function.reconciler import FunctionReconciler
from controller.leader.pod.fetchers import Fetchers
from controller.leader.pool.services import Services
from controller.records import Pod
from controller.records.resources import Resources
from shared import labels
from shared.wire import Json

RETRY_RESIZE = 60.0  # a quota may have room by then


class PodReconciler:
    def __init__(
        self,
        state: LeaderState,
        caches: Caches,
        keyring: Keyring,
        functions: FunctionReconciler,
        services: Services,
        fetchers: Fetchers,
        gate: Gate,
    ) -> None:
        self.queue: WorkQueue[str] = WorkQueue("pods", self.reconcile, subject=state.pod_key, workers=32)
        self.run = self.queue.run
        self._state = state
        self._caches = caches
        self._keyring = keyring
        self._functions = functions
        self._services = services
        self._fetchers = fetchers
        self._gate = gate
        self._parting = False

    async def part(self, timeout: float) -> None:
        """Flushes what is recorded behind, and releases the unused holds."""
        self._parting = True
        for uid, pod in self._state.pods.items():
            if pod_actions.parting_action(self._state, pod, time.monotonic()):
                self.queue.add(uid)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.queue.busy:
                    await asyncio.sleep(0.005)

    async def reconcile(self, uid: str) -> None:
        """The only place from which a controller deletes a pod."""
        await self._gate()
        state, now = self._state, time.monotonic()
        if (pod := state.pods.get(uid)) is None:
            return
        on_pod.review(state, pod, now)
        observed = pod.observed
        decide = pod_actions.parting_action if self._parting else pod_actions.next_action
        match decide(state, pod, now):
            case pod_actions.Hold(pod_labels):
                await self._set_term(pod, state.term, pod_labels)
            case pod_actions.Release():
                pod.release_hold()
                await self._set_term(pod, None, {})
            case pod_actions.Patch(pod_labels, annotations, owner):
                changes = patches.entries("labels", pod_labels) + patches.entries("annotations", annotations)
                if owner:
                    namespace = {"apiVersion": "v1", "kind": "Namespace", "name": observed.key.namespace}
                    changes.append(
                        patches.put([{**namespace, "uid": owner, "controller": True}], "ownerReferences")
                    )
                await self._patch(pod, _unchanged(observed) + changes)
            case pod_actions.Resize(resources):
                await self._resize(pod, resources)
            case pod_actions.Adopt():
                await self._functions.adopt(pod)
            case pod_actions.Recall():
                await self._functions.recall_failure(pod)
            case pod_actions.Offer():
                await self._offer(pod)
            case pod_actions.Ask():
                await self._ask(pod)
            case pod_actions.Discard():
                on_pod.fenced(state, pod, self._functions.longest_timeout(observed.environment), now)
            case pod_actions.Wait(until):
                self.queue.add_after(uid, until - now)
            case pod_actions.Delete(grace):
                if deleted := await self._caches.api.delete(PODS.path(*observed.key), uid=uid, grace=grace):
                    self._caches.pods.note_change(deleted)
                on_pod.lost(state, pod, time.monotonic())

    async def _offer(self, pod: PodState) -> None:
        state = self._state
        if not self._keyring.opens(pod.observed.key_id):
            state.drain(pod, RetireReason.STALE_KEY, time.monotonic())
        elif wait := await self._services.reach(pod):
            self.queue.add_after(pod.observed.uid, wait)
        else:
            if pod.observed.builtin_fetcher and pod.fence_reply is not FenceReply.UNUSED:
                await self._ask(pod)
            on_pod.held(state, pod, self._services.host(pod.observed), time.monotonic())

    async def _ask(self, pod: PodState) -> None:
        term = pod.observed.term
        reply = await self._fetchers.fence(pod, self._services.host(pod.observed))
        if pod.observed.term == term:  # else a later leader has it, and the reply is out of date
            pod.note_fence(reply)

    async def _resize(self, pod: PodState, resources: Resources) -> None:
        observed = pod.observed
        container = {"name": observed.container, "resources": resources.encode()}
        patch = {"metadata": {"uid": observed.uid}, "spec": {"containers": [container]}}
        path, strategic = f"{PODS.path(*observed.key)}/resize", "application/strategic-merge-patch+json"
        try:
            self._caches.pods.put(
                await self._caches.api.request("PATCH", path, patch, content_type=strategic)
            )
        except ApiError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            refusal = "resizing needs Kubernetes 1.33 or later" if error.status == 404 else str(error)
            pod.note_resize(refusal, time.monotonic() + RETRY_RESIZE)
        else:
            pod.note_resize()

    async def _set_term(self, pod: PodState, term: str | None, pod_labels: pod_actions.Changes) -> None:
        unchanged = {"resourceVersion": pod.observed.version}
        await self._patch(
            pod, {"metadata": {**unchanged, "labels": pod_labels, "annotations": {labels.TERM: term}}}
        )

    async def _patch(self, pod: PodState, patch: Json | list[Json]) -> None:
        observed, cache = pod.observed, self._caches.pods
        try:
            cache.put(await self._caches.api.patch(PODS.path(*observed.key), patch))
        except ApiError as error:
            if error.status not in patches.STALE:
                raise
            current = await cache.read(observed.key)  # the watch may be stalled
            if current is None or current.uid != observed.uid:
                on_pod.lost(self._state, pod, time.monotonic())
            elif current.version == observed.version:
                raise
            else:
                raise Conflict(409, "the pod has changed") from error


def _unchanged(pod: Pod) -> list[Json]:
    """The conditions of a Patch: this pod, and nobody has fenced it."""
    if not pod.term:
        return [patches.test(pod.version, "resourceVersion")]
    return [patches.test(pod.uid, "uid"), patches.test(pod.term, "annotations", labels.TERM)]
