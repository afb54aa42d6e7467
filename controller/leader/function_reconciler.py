"""Keeps each FunctionState in step with its stored Function and with what that is loaded from."""

import asyncio
import time

from controller.caches import Caches
from controller.core import on_pod, on_spec
from controller.core.errors import Blocked, NotOurs
from controller.core.function_state import FunctionState
from controller.core.pod_state import PodState
from controller.core.resolve import ResolvedFunction
from controller.core.state import LeaderState
from controller.kube.workqueue import Gate, WorkQueue
from controller.leader.conditions import Conditions
from controller.pools.services import Services
from controller.records import ContentDigest, Function, Key, Package
from controller.records.fission import DEFAULT_FUNCTION_TIMEOUT
from controller.records.meta import whole_number

GATHER = 0.02  # changed Packages, Secrets and ConfigMaps share one pass over the functions


class FunctionReconciler:
    def __init__(self, state: LeaderState, caches: Caches, services: Services, gate: Gate) -> None:
        self._state = state
        self._caches = caches
        self._services = services
        self._reviews: WorkQueue[str] = WorkQueue("functions", self._review, workers=8)
        self._conditions = Conditions(caches, gate)
        self._changed: set[Key] = set()
        self._news = asyncio.Event()
        self._package_read: dict[str, int] = {}  # by UID: the generation for which it was done

    async def run(self) -> None:
        caches = self._caches
        with (
            caches.functions.listening(self._on_function),
            caches.packages.listening(self._on_source),
            caches.secrets.listening(self._on_source),
            caches.config_maps.listening(self._on_source),
        ):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._reviews.run())
                tasks.create_task(self._conditions.run())
                await self._follow_sources()

    async def resolve(self, key: Key, uid: str, generation: int) -> ResolvedFunction:
        """From the caches, unless they lack something or the caller knows of something newer."""
        caches = self._caches
        if (function := caches.function(key, uid)) and function.generation < generation:
            await caches.functions.read(key)
        resolved = await caches.resolve(key, uid)
        function = resolved.function
        # Once only, since a manifest from another cluster can name a version that never comes.
        behind = (whole_number(function.package_version) or 0) > resolved.package.version
        if behind and self._package_read.get(function.uid) != function.generation:
            await caches.packages.read(function.package)
            resolved = await caches.resolve(key, uid)
            self._package_read[function.uid] = function.generation
        return resolved

    def adopt_if_known(self, pod: PodState) -> None:
        if all(self._caches.function(record.function, record.uid) for record in pod.observed.loaded):
            self._adopt(pod)

    async def adopt(self, pod: PodState) -> None:
        for record in pod.observed.loaded:
            await self._caches.confirmed_function(record.function, record.uid)
        self._adopt(pod)

    def _adopt(self, pod: PodState) -> None:
        found = (self._caches.function(record.function, record.uid) for record in pod.observed.loaded)
        functions = {function.uid: function for function in found if function}
        on_pod.adopt(self._state, pod, functions, time.monotonic())
        for function in functions.values():
            self._reviews.add(function.uid)
            self.served(function)

    def longest_timeout(self, environment: Key) -> float:
        functions = self._caches.functions.items.values()
        return max(
            (f.timeout for f in functions if f.environment == environment), default=DEFAULT_FUNCTION_TIMEOUT
        )

    def served(self, function: Function) -> None:
        """A pod holds it now."""
        self._services.function_changed(function.key)
        self._conditions.mark_ready(function)

    def forget_if_gone(self, function: FunctionState) -> None:
        key, uid = function.spec.key, function.spec.uid
        if not (function.specializations or function.waiters or self._caches.function(key, uid)):
            self._state.functions.pop(uid, None)
            self._package_read.pop(uid, None)
            self._conditions.forget(uid)

    def _on_function(self, old: Function | None, new: Function | None) -> None:
        for function in (old, new):
            if function and function.uid in self._state.functions:
                self._reviews.add(function.uid)

    def _on_source(self, old: Package | ContentDigest | None, new: Package | ContentDigest | None) -> None:
        self._changed.update(item.key for item in (old, new) if item)
        self._news.set()

    async def _follow_sources(self) -> None:
        while await self._news.wait():
            await asyncio.sleep(GATHER)
            self._news.clear()
            changed, self._changed = self._changed, set()
            for uid, function in self._state.functions.items():
                spec = function.spec
                if not changed.isdisjoint((spec.package, *spec.secrets, *spec.config_maps)):
                    self._reviews.add(uid)

    async def _review(self, uid: str) -> None:
        state = self._state
        if (function := state.functions.get(uid)) is None:
            return
        key = function.spec.key
        try:
            resolved = await self.resolve(key, uid, 0)
        except Blocked as refusal:
            spec = self._caches.function(key, uid)
            if spec is None or spec.deleting or isinstance(refusal, NotOurs):
                on_spec.function_gone(state, function, refusal, time.monotonic())
            else:
                on_spec.resolution_failed(
                    state, on_spec.function_seen(state, spec, time.monotonic()), refusal
                )
            self._services.function_changed(key)
        else:
            on_spec.function_resolved(state, resolved, time.monotonic())
