"""Carries out `core.pod.actions`, one at a time for each pod, until the cluster agrees with its state."""

import asyncio
import contextlib

from controller.causes import RetireReason
from controller.core.events import pod as pod_events
from controller.core.pod import actions
from controller.core.pod.actions import Step
from controller.core.pod.holding import FenceReply
from controller.core.pod.state import PodState
from controller.kube import patches
from controller.kube.client import ApiError, Conflict
from controller.kube.resources import PODS
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.leader.fetchers import NoAnswer
from controller.leader.pod.adopter import Adopter
from controller.leader.pool.services import Services
from controller.records import Pod
from controller.records.resources import Resources
from shared import labels
from shared.wire import Json


class PodReconciler:
    def __init__(self, context: Context, adopter: Adopter, services: Services) -> None:
        state = context.state
        self.queue: WorkQueue[str] = WorkQueue("pods", self.reconcile, subject=state.pod_key, workers=32)
        self.run = self.queue.run
        self._context = context
        self._caches = context.caches
        self._adopter = adopter
        self._services = services
        self._parting = False

    async def part(self, timeout: float) -> None:
        """Flushes what is recorded behind, and releases the unused holds."""
        self._parting = True
        for uid, pod in self._context.state.pods.items():
            if self._next_action(pod):
                self.queue.add(uid)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.queue.busy:
                    await asyncio.sleep(0.005)

    def _next_action(self, pod: PodState) -> actions.Action | None:
        state, now = self._context.state, self._context.clock()
        decide = actions.parting_action if self._parting else actions.next_action
        return decide(pod, state.situation(pod, now), now)

    async def reconcile(self, uid: str) -> None:
        """The only place from which a controller deletes a pod."""
        context = self._context
        await context.gate()
        if (pod := context.state.pods.get(uid)) is None:
            return
        observed = pod.observed
        match self._next_action(pod):
            case actions.Hold(pod_labels):
                await self._set_term(pod, context.state.term, pod_labels)
            case Step.RELEASE:
                pod.holding.term = ""  # or our own write would look like another leader's
                await self._set_term(pod, None, {})
            case actions.Patch(pod_labels, annotations, owner):
                changes = patches.entries("labels", pod_labels) + patches.entries("annotations", annotations)
                if owner:
                    namespace = {"apiVersion": "v1", "kind": "Namespace", "name": observed.key.namespace}
                    owners = [{**namespace, "uid": owner, "controller": True}]
                    changes.append(patches.put(owners, "ownerReferences"))
                await self._patch(pod, _unchanged(observed) + changes)
            case Resources() as resources:
                await self._resize(pod, resources)
            case Step.ADOPT:
                await self._adopter.adopt(pod)
            case Step.RECALL:
                await self._adopter.recall_failure(pod)
            case Step.OFFER:
                await self._offer(pod)
            case Step.ASK:
                await self._ask(pod)
            case Step.DISCARD:
                context.apply(pod_events.distrusted, pod, self._adopter.longest_timeout(observed.environment))
            case Step.RETIRE:
                context.apply(pod_events.retire, pod, RetireReason.INACTIVE)
            case actions.Wait(until):
                self.queue.add_after(uid, until - context.clock())
            case actions.Delete(grace):
                if deleted := await self._caches.api.delete(PODS.path(*observed.key), uid=uid, grace=grace):
                    self._caches.pods.note_change(deleted)
                context.apply(pod_events.lost, pod)

    async def _offer(self, pod: PodState) -> None:
        context = self._context
        if not context.keyring.opens(pod.observed.key_id):
            context.apply(pod_events.retire, pod, RetireReason.STALE_KEY)
        elif wait := await self._services.reach(pod):
            self.queue.add_after(pod.observed.uid, wait)
        else:
            if pod.observed.builtin_fetcher and pod.holding.fence is not FenceReply.UNUSED:
                await self._ask(pod)
            context.apply(pod_events.held, pod, self._services.host(pod.observed))

    async def _ask(self, pod: PodState) -> None:
        context, term = self._context, pod.observed.term
        try:
            reply = await context.fetchers.fence(pod, self._services.host(pod.observed))
        except NoAnswer as error:
            context.apply(pod_events.fence_unanswered, pod, str(error))
        else:
            if pod.observed.term == term:  # else a later leader has it, and the reply is out of date
                context.apply(pod_events.fence_answered, pod, reply)

    async def _resize(self, pod: PodState, resources: Resources) -> None:
        observed = pod.observed
        container = {"name": observed.container, "resources": resources.encode()}
        patch = {"metadata": {"uid": observed.uid}, "spec": {"containers": [container]}}
        path, strategic = f"{PODS.path(*observed.key)}/resize", "application/strategic-merge-patch+json"
        refusal = ""
        try:
            self._caches.pods.put(
                await self._caches.api.request("PATCH", path, patch, content_type=strategic)
            )
        except ApiError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            refusal = "resizing needs Kubernetes 1.33 or later" if error.status == 404 else str(error)
        self._context.apply(pod_events.resized, pod, refusal)

    async def _set_term(self, pod: PodState, term: str | None, pod_labels: actions.Changes) -> None:
        metadata = {"labels": pod_labels, "annotations": {labels.TERM: term}}
        await self._patch(pod, {"metadata": {"resourceVersion": pod.observed.version, **metadata}})

    async def _patch(self, pod: PodState, patch: Json | list[Json]) -> None:
        observed, cache = pod.observed, self._caches.pods
        try:
            cache.put(await self._caches.api.patch(PODS.path(*observed.key), patch))
        except ApiError as error:
            if error.status not in patches.STALE:
                raise
            current = await cache.read(observed.key)  # the watch may be stalled
            if current is None or current.uid != observed.uid:
                self._context.apply(pod_events.lost, pod)
            elif current.version == observed.version:
                raise
            else:
                raise Conflict(409, "the pod has changed") from error


def _unchanged(pod: Pod) -> list[Json]:
    """The conditions of a Patch: this pod, and nobody has fenced it."""
    if not pod.term:
        return [patches.test(pod.version, "resourceVersion")]
    return [patches.test(pod.uid, "uid"), patches.test(pod.term, "annotations", labels.TERM)]
