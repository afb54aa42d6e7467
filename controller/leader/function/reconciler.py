"""Keeps each FunctionState in step with its stored Function and with what that is loaded from."""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace

from controller.caches import Caches
from controller.core import evidence, ignored, on_pod, on_spec
from controller.core.errors import Blocked, Missing, NotOurs
from controller.core.function_state import FunctionState
from controller.core.pod_state import PodState
from controller.core.resolve import ResolvedFunction
from controller.core.state import LeaderState
from controller.keyring import Keyring
from controller.kube.workqueue import Gate, WorkQueue
from controller.leader.function.conditions import Conditions
from controller.leader.pool.services import Services
from controller.records import ContentDigest, Environment, Function, Key, Package, Pod
from controller.records.function import DEFAULT_FUNCTION_TIMEOUT
from controller.records.loaded import UNNAMED, Loaded
from controller.records.meta import whole_number
from controller.telemetry.recorder import Recorder
from shared.yielding import yielding

GATHER = 0.02  # changed Packages, Secrets and ConfigMaps share one pass over the Functions
RECENT = 600  # seconds. An older Function gets no trial load merely because a term has begun.

Source = Environment | Package | ContentDigest


class FunctionReconciler:
    def __init__(
        self,
        state: LeaderState,
        caches: Caches,
        keyring: Keyring,
        services: Services,
        recorder: Recorder,
        gate: Gate,
    ) -> None:
        self.conditions = Conditions(state, caches, gate)
        self._state = state
        self._caches = caches
        self._keyring = keyring
        self._services = services
        self._recorder = recorder
        self._queue: WorkQueue[tuple[Key, str]] = WorkQueue(
            "functions", self._reconcile, subject=lambda item: item[0], workers=8
        )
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
            caches.config_maps.listening(self._on_source),
            self._keyring.listening(self._on_signing_key),
        ):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._queue.run())
                tasks.create_task(self.conditions.run())
                async for spec in yielding(caches.functions.items.values()):
                    self._name_ignored(spec)
                    if (
                        spec.uid in self._state.functions
                        or spec.has_status
                        or time.time() < spec.created + RECENT
                    ):
                        self._follow(spec)
                await self._follow_sources()

    async def sync(self, key: Key, uid: str, generation: int = 0) -> FunctionState:
        """Brings the function's state up to `generation` at least. Raises if it is gone or not ours."""
        outcome: ResolvedFunction | Blocked
        try:
            outcome = await self._resolve(key, uid, generation)
        except Blocked as refusal:
            outcome = refusal.with_traceback(None)
        return self._apply(key, uid, outcome)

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
        spec, now = self._caches.function(key, uid), time.monotonic()
        if spec and not spec.deleting and not isinstance(outcome, NotOurs):
            return on_spec.function_seen(self._state, spec, outcome, now)
        refusal = outcome if isinstance(outcome, Blocked) else Missing("Function", key)
        if function := self._state.functions.get(spec.uid if spec else uid):
            on_spec.function_gone(self._state, function, refusal, now)
            self._services.function_changed(key)
        raise refusal

    async def _reconcile(self, item: tuple[Key, str]) -> None:
        with contextlib.suppress(Blocked):
            await self.sync(*item)

    # Adoption

    def adopt_if_known(self, pod: PodState) -> None:
        """Adopts without asking the API server, unless a stale cache could cost the function its pod."""
        functions = {}
        for record in self._records(pod.observed):
            spec = self._caches.function(record.function, record.uid)
            if spec is None or not (
                spec.generation == record.generation or self._state.settings.is_safe(spec)
            ):
                return
            outcome: ResolvedFunction | Blocked
            try:
                outcome = self._caches.catalog.resolve(spec)
            except Blocked as refusal:
                outcome = refusal.with_traceback(None)
            with contextlib.suppress(Blocked):
                functions[spec.uid] = self._apply(spec.key, spec.uid, outcome)
        self._adopt(pod, functions)

    async def adopt(self, pod: PodState) -> None:
        functions = {}
        for record in self._records(pod.observed):
            with contextlib.suppress(Blocked):
                functions[record.uid] = await self.sync(record.function, record.uid, record.generation)
        self._adopt(pod, functions)
        for function in functions.values():  # which may have changed while another was being read
            self._follow(function.spec)

    async def recall_failure(self, pod: PodState) -> None:
        if failure := pod.observed.failure:
            function = None
            if self._may_hold(pod.observed, failure.function):
                with contextlib.suppress(Blocked):
                    function = await self.sync(failure.function, failure.uid)
            evidence.inherit(self._state, pod, function, time.time() - failure.at, time.monotonic())

    def _records(self, pod: Pod) -> list[Loaded]:
        """Those that we believe. Short entries get their Functions' names, if the cache has them."""
        records: Iterable[Loaded] = pod.loaded
        if any(record.function == UNNAMED for record in pod.loaded):
            keys = {spec.uid: spec.key for spec in self._caches.functions.items.values()}
            records = (replace(item, function=keys.get(item.uid, item.function)) for item in pod.loaded)
        return [record for record in records if self._may_hold(pod, record.function)]

    def _may_hold(self, pod: Pod, function: Key) -> bool:
        """Whoever can write the pod is not believed about another namespace, unless that chose its pool."""
        if function.namespace == pod.environment.namespace:
            return True
        spec = self._caches.function(function, "")
        return bool(
            self._state.settings.allow_cross_namespace and spec and spec.environment == pod.environment
        )

    def _adopt(self, pod: PodState, functions: dict[str, FunctionState]) -> None:
        known = {uid: item for uid, item in functions.items() if self._state.functions.get(uid) is item}
        on_pod.adopt(self._state, pod, known, time.monotonic())
        for function in known.values():
            self._services.function_changed(function.spec.key)

    def longest_timeout(self, environment: Key) -> float:
        functions = self._caches.functions.items.values()
        return max(
            (f.timeout for f in functions if f.environment == environment), default=DEFAULT_FUNCTION_TIMEOUT
        )

    # Following changes

    def forget_if_gone(self, function: FunctionState) -> None:
        key, uid = function.spec.key, function.spec.uid
        if function.specializations or function.waiters or self._caches.function(key, uid):
            return
        on_spec.function_gone(self._state, function, Missing("Function", key), time.monotonic())
        self._state.forget_function(function)
        self._package_read.pop(uid, None)
        self.conditions.forget(uid)

    def _follow(self, spec: Function) -> None:
        """A Function that nobody has called needs a state only for a trial load or its status."""
        if spec.uid in self._state.functions or spec.has_status or self._state.settings.is_safe(spec):
            self._queue.add((spec.key, spec.uid))

    def _name_ignored(self, spec: Function) -> None:
        # A version cannot be edited, and its ignored settings were reported on the live Function.
        if spec.version:
            return
        try:
            self._caches.catalog.check_ours(spec)
        except Blocked:  # whoever serves it reads its spec
            self._recorder.ignored(spec, [text for text in spec.ignored if text.startswith("annotation")])
        else:
            self._recorder.ignored(spec, ignored.of(self._state, spec, self._caches.catalog))

    def _on_function(self, old: Function | None, new: Function | None) -> None:
        if old and old.uid in self._state.functions:
            self._follow(old)
        if new:
            self._name_ignored(new)
            self._follow(new)

    def namespace_changed(self, namespace: str) -> None:
        """It has become a tenant, or has ceased to be one."""
        for spec in self._caches.functions.items.values():
            if spec.key.namespace == namespace:
                self._follow(spec)
                self._services.function_changed(spec.key)

    def _on_signing_key(self) -> None:
        for function in self._state.functions.values():
            if function.spec.keyspace:  # whose token is derived from it
                self._follow(function.spec)

    def _on_source(self, old: Source | None, new: Source | None) -> None:
        self._changed.update(item.key for item in (old, new) if item)
        self._sources_changed.set()

    async def _follow_sources(self) -> None:
        while await self._sources_changed.wait():
            await asyncio.sleep(GATHER)
            self._sources_changed.clear()
            changed, self._changed = self._changed, set()
            async for spec in yielding(self._caches.functions.items.values()):
                if not changed.isdisjoint(spec.sources):
                    self._name_ignored(spec)
                    self._follow(spec)
