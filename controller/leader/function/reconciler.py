"""Keeps each FunctionState in step with its stored Function and with what that is loaded from."""

import asyncio
import time

from controller.core.events import spec as spec_events
from controller.core.function import ignored, problems
from controller.core.function.state import FunctionState
from controller.core.resolve import Missing, NotOurs, ResolvedFunction
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.leader.function.conditions import Conditions
from controller.leader.pool.services import Services
from controller.problem import Blocked
from controller.records import ContentDigest, Environment, Function, Key, Package
from controller.records.meta import whole_number
from shared import labels
from shared.yielding import yielding

GATHER = 0.02  # changed Packages, Secrets and ConfigMaps share one pass over the Functions
RECENT = 600  # seconds. An older Function gets no trial load merely because a term has begun.

Source = Environment | Package | ContentDigest


class FunctionReconciler:
    def __init__(self, context: Context, services: Services) -> None:
        self._context = context
        self._state = context.state
        self._caches = context.caches
        self._services = services
        self._conditions = Conditions(context)
        self._queue: WorkQueue[tuple[Key, str]] = WorkQueue(
            "functions", self._reconcile, subject=lambda item: item[0], workers=8
        )
        self._unreported: dict[FunctionState, None] = {}
        self._to_report = asyncio.Event()
        self._changed: set[Key] = set()
        self._sources_changed = asyncio.Event()
        # Function UID -> the generation for which its Package was last read from the API server.
        self._package_read: dict[str, int] = {}

    async def run(self) -> None:
        caches = self._caches
        with (
            caches.functions.listening(self._on_function),
            caches.environments.listening(self._on_source),
            caches.packages.listening(self._on_source),
            caches.secrets.listening(self._on_source),
            caches.config_maps.listening(self._on_config_map),
            self._context.keyring.listening(self._on_signing_key),
        ):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._queue.run())
                tasks.create_task(self._conditions.run())
                tasks.create_task(self._report_changes())
                async for spec in yielding(caches.functions.items.values()):
                    self._name_ignored(spec)
                    recent = time.time() < spec.created + RECENT
                    if spec.uid in self._state.functions or spec.has_status or spec.awaited or recent:
                        self.follow(spec)
                await self._follow_sources()

    async def sync(self, key: Key, uid: str, generation: int = 0) -> FunctionState:
        """Brings the function's state up to `generation` at least. Raises if it is gone or not ours."""
        try:
            return self._apply(key, uid, await self._resolve(key, uid, generation))
        except Blocked as refusal:
            return self._apply(key, uid, refusal)

    def sync_from_caches(self, spec: Function) -> FunctionState:
        try:
            return self._apply(spec.key, spec.uid, self._caches.catalog.resolve(spec))
        except Blocked as refusal:
            return self._apply(spec.key, spec.uid, refusal)

    async def _resolve(self, key: Key, uid: str, generation: int) -> ResolvedFunction:
        """From the caches, unless they lack something or the caller knows of something newer."""
        caches = self._caches
        if (spec := caches.function(key, uid)) and spec.generation < generation:
            await caches.functions.read(key)
        resolved = await caches.resolve(key, uid)
        spec = resolved.function
        # Once only, since a manifest from another cluster can name a version that never comes.
        behind = (whole_number(spec.package_version) or 0) > resolved.package.version
        if behind and self._package_read.get(spec.uid) != spec.generation:
            await caches.packages.read(spec.package)
            resolved = await caches.resolve(key, uid)
            self._package_read[spec.uid] = spec.generation
        return resolved

    def _apply(self, key: Key, uid: str, outcome: ResolvedFunction | Blocked) -> FunctionState:
        spec = self._caches.function(key, uid)
        if spec and not spec.deleting and not isinstance(outcome, NotOurs):
            inputs = outcome.problem if isinstance(outcome, Blocked) else outcome
            return self._context.apply(spec_events.function_seen, spec, inputs, self._caches.catalog)
        refusal = outcome if isinstance(outcome, Blocked) else Missing("Function", key)
        function = self._state.functions.get(spec.uid if spec else uid)
        if function and function.spec.key == key:  # anyone can write another's UID on a pod
            self._context.apply(spec_events.function_gone, function, refusal.problem)
            self._services.function_changed(key)
        raise refusal

    async def _reconcile(self, item: tuple[Key, str]) -> None:
        try:
            self._conditions.consider(await self.sync(*item))
        except NotOurs:
            await self._conditions.stand_back(*item)
        except Blocked:
            pass

    def report_soon(self, function: FunctionState) -> None:
        """Not at once, since a caller may be waiting."""
        self._unreported[function] = None
        self._to_report.set()

    async def _report_changes(self) -> None:
        while await self._to_report.wait():
            await asyncio.sleep(GATHER)
            self._to_report.clear()
            functions, self._unreported = self._unreported, {}
            async for function in yielding(functions):
                self._report(function)

    def _report(self, function: FunctionState) -> None:
        recorder = self._context.recorder
        self._conditions.consider(function)
        if function.settings.function_resources and function.can_load_target:  # a resize may have failed
            recorder.ignored(function.spec, ignored.of(function.spec, function, self._caches.catalog))
        if blocker := problems.for_rollout(function, self._context.clock()):
            recorder.rollout_blocked(function, blocker)

    def forget_if_gone(self, function: FunctionState) -> None:
        key, uid = function.spec.key, function.spec.uid
        if function.specializations or function.waiters or self._caches.function(key, uid):
            return
        self._context.apply(spec_events.function_gone, function, Missing("Function", key).problem)
        self._state.forget_function(function)
        self._package_read.pop(uid, None)
        self._conditions.forget(uid)

    def follow(self, spec: Function) -> None:
        """A Function that nobody has called needs a state only for a trial load or its status."""
        if (
            spec.uid in self._state.functions
            or spec.has_status
            or spec.awaited
            or self._state.settings.is_safe(spec)
        ):
            self._queue.add((spec.key, spec.uid))

    def _name_ignored(self, spec: Function) -> None:
        # A version cannot be edited, and its ignored settings were reported on the live Function.
        if spec.version:
            return
        try:
            self._caches.catalog.check_ours(spec)
            found = ignored.of(spec, self._state.function_or_blank(spec), self._caches.catalog)
        except Blocked:  # whoever serves it reads its spec
            found = [text for text in spec.ignored if text.startswith("annotation")]
        self._context.recorder.ignored(spec, found)

    def _on_function(self, old: Function | None, new: Function | None) -> None:
        if old and old.uid in self._state.functions:
            self.follow(old)
        if new:
            self._name_ignored(new)
            self.follow(new)

    def namespace_changed(self, namespace: str) -> None:
        """It has become a tenant, or has ceased to be one."""
        for spec in self._caches.functions.items.values():
            if spec.key.namespace == namespace:
                self.follow(spec)
                self._services.function_changed(spec.key)

    def _on_signing_key(self) -> None:
        for function in self._state.functions.values():
            if function.spec.keyspace:  # whose token is derived from it
                self.follow(function.spec)

    def _on_source(self, old: Source | None, new: Source | None) -> None:
        self._changed.update(item.key for item in (old, new) if item)
        self._sources_changed.set()

    def _on_config_map(self, old: ContentDigest | None, new: ContentDigest | None) -> None:
        if (changed := new or old) and changed.key.name != labels.MAILBOX:
            self._on_source(old, new)

    async def _follow_sources(self) -> None:
        while await self._sources_changed.wait():
            await asyncio.sleep(GATHER)
            self._sources_changed.clear()
            changed, self._changed = self._changed, set()
            async for spec in yielding(self._caches.functions.items.values()):
                function = self._state.functions.get(spec.uid)
                if not changed.isdisjoint(spec.sources) or (function and function.rolled_back):
                    self._name_ignored(spec)
                    self.follow(spec)
