"""Asks a pod's fetcher to load a function. Each load has its own task, which outlives its caller."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Callable, Iterable

import aiohttp

from controller.caches import Caches
from controller.causes import Cause
from controller.core import ignored, on_load, resizing
from controller.core.errors import Blocked
from controller.core.pod_state import FenceReply, PodState, Specialization, State
from controller.core.resolve import ResolvedFunction
from controller.core.state import LeaderState, Load
from controller.keyring import Keyring
from controller.leader.pod import orders
from controller.leader.pod.fetchers import Fetchers
from controller.records import Key
from controller.settings import Settings
from controller.telemetry.recorder import Recorder
from shared import tracing
from shared.errors import POD_FAULTS
from shared.wire import Json

RESIZE_TIMEOUT = 30.0
DISK_FAULT = "cannot write the function's files"  # which the first release's fetcher reports with a 500


def _is_too_old(pod: PodState, resolved: ResolvedFunction, settings: Settings) -> bool:
    """While a pool rolls, its old idle pods take loads. Some would serve it wrongly, without a word."""
    if resolved.function.keyspace and pod.spare and settings.state_url not in ("", pod.observed.state_url):
        return True
    old_fetcher = pod.fence_reply is FenceReply.UNABLE or (pod.spare and not pod.guarded_by_fetcher)
    return resolved.needs_current_fetcher and pod.observed.builtin_fetcher and old_fetcher


class Specializer:
    def __init__(
        self,
        state: LeaderState,
        caches: Caches,
        keyring: Keyring,
        fetchers: Fetchers,
        recorder: Recorder,
        served: Callable[[Key], None],
    ) -> None:
        self._state = state
        self._caches = caches
        self._keyring = keyring
        self._fetchers = fetchers
        self._recorder = recorder
        self._served = served
        self._loads: dict[asyncio.Task[None], Load] = {}
        self._resizing: dict[PodState, asyncio.Event] = {}
        self._crash: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Owns the loads: it fails if one crashes, and ends them when it is cancelled."""
        try:
            await self._crash
        finally:
            for load in self._loads:
                load.cancel()

    async def finish(self, timeout: float) -> None:
        if self._loads:
            await asyncio.wait(self._loads, timeout=timeout)

    def pod_changed(self, pod: PodState) -> None:
        if changed := self._resizing.get(pod):
            changed.set()

    def under_way(self) -> Iterable[Load]:
        return self._loads.values()

    def start(self, load: Load) -> None:
        task = asyncio.create_task(self._load(load), context=contextvars.Context())
        self._loads[task] = load
        task.add_done_callback(self._ended)

    def _ended(self, load: asyncio.Task[None]) -> None:
        del self._loads[load]
        if not load.cancelled() and (error := load.exception()) and not self._crash.done():
            self._crash.set_exception(error)

    async def _load(self, load: Load) -> None:
        specialization, pod = load.specialization, load.specialization.pod.observed
        timeout = self._state.settings.load_time(specialization.function)
        with tracing.span("coldstart/specialize", load.waiter.trace if load.waiter else {}):
            tracing.event(
                "foundPod", {"pod-name": pod.key.name, "pod-namespace": pod.key.namespace, "pod-ip": pod.ip}
            )
            if resizing.needs_memory_to_load(
                self._state.settings, specialization.pod, specialization.function
            ):
                await self._until_resized(specialization)
            try:
                await self._specialize(specialization, await self._order(load, timeout), timeout)
            except Blocked as error:
                tracing.event("MarkSpecializationFailure")
                if specialization.state is State.LOADING:
                    self._recorder.load_failed(load, error)
                on_load.failed(self._state, load, error, time.monotonic(), time.time())
                return
            tracing.event("specializedPod")
            now = time.monotonic()
            on_load.succeeded(self._state, load, now)
            await asyncio.sleep(0)  # the caller is answered first
            self._recorder.loaded(load, now)
            self._served(specialization.function.key)

    async def _order(self, load: Load, timeout: float) -> Json:
        pod, function = load.specialization.pod, load.resolved.function
        if _is_too_old(pod, load.resolved, self._state.settings):
            message = (
                f"pod {pod.observed.key.name} is from before an upgrade that Function {function.key} needs"
            )
            raise Blocked(502, Cause.LOAD_FAILED, message)
        token = (
            self._keyring.state_token(function.key.namespace, function.keyspace) if function.keyspace else ""
        )
        resolved = await self._caches.with_literal(load.resolved)
        return orders.specialize(
            resolved, load.environment, pod.observed, timeout, self._fetchers.epoch, token
        )

    async def _until_resized(self, specialization: Specialization) -> None:
        """If that cannot be done, the load goes ahead all the same: the function may fit."""
        pod, function = specialization.pod, specialization.function
        wanted = pod.observed.resources.overridden_by(function.resources).memory_limit
        changed = self._resizing[pod] = asyncio.Event()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RESIZE_TIMEOUT):
                    while pod.active and pod.observed.memory_limit < wanted and not resizing.problem(pod):
                        await changed.wait()
                        changed.clear()
        finally:
            del self._resizing[pod]
        self._recorder.ignored(function, ignored.of(self._state, function, self._caches.catalog))

    async def _specialize(self, specialization: Specialization, request: Json, limit: float) -> None:
        pod = specialization.pod
        failed = f"Function {specialization.function.key} did not load in pod {pod.observed.key.name}"
        try:
            status, cause = await self._fetchers.post(pod, "/specialize", request, limit)
        except aiohttp.ClientError as error:
            raise Blocked(502, Cause.LOAD_FAILED, f"{failed}: its fetcher does not answer: {error}") from None
        except TimeoutError:
            raise Blocked(408, Cause.LOAD_TIMEOUT, f"{failed} within {limit:g} s") from None
        if status != 200:
            pods_fault = status in POD_FAULTS or cause.startswith(DISK_FAULT)
            message = f"{failed}: {cause or f'its fetcher answered {status}'}"
            raise Blocked(502 if pods_fault else 422, Cause.LOAD_FAILED, message)
