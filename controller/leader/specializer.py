"""Asks a pod's fetcher to load a function. Each load has its own task, which outlives its caller."""

import asyncio
import contextlib
import contextvars
import math
import time
from collections.abc import Callable, Iterable

import aiohttp

from controller.causes import Cause
from controller.core import ignored, on_load, resizing
from controller.core.errors import Blocked
from controller.core.pod_state import PodState, Specialization, State
from controller.core.resolve import ResolvedFunction
from controller.core.state import LeaderState, Load
from controller.leader.fetchers import Fetchers
from controller.records import Environment, Function, Key, Pod
from controller.settings import Settings
from controller.telemetry.recorder import Recorder
from shared import tracing
from shared.wire import Json

RESIZE_TIMEOUT = 30.0
POD_FAULTS = {401, 409, 429, 502, 503, 504, 507}  # statuses that say nothing about the function
DISK_FAULT = "cannot write the function's files"  # which the first release's fetcher reports with a 500


def load_time(function: Function, settings: Settings) -> float:
    return max(function.specialization_timeout, settings.specialization_timeout)


class Specializer:
    def __init__(
        self,
        state: LeaderState,
        fetchers: Fetchers,
        recorder: Recorder,
        served: Callable[[Key], None],
    ) -> None:
        self._state = state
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
        timeout = load_time(specialization.function, self._state.settings)
        with tracing.span("coldstart/specialize", load.waiter.trace if load.waiter else {}):
            tracing.event(
                "foundPod", {"pod-name": pod.key.name, "pod-namespace": pod.key.namespace, "pod-ip": pod.ip}
            )
            if resizing.needs_memory_to_load(
                self._state.settings, specialization.pod, specialization.function
            ):
                await self._until_resized(specialization)
            try:
                await self._specialize(
                    specialization,
                    order(load.resolved, load.environment, pod, timeout, self._fetchers.epoch),
                    timeout,
                )
            except Blocked as error:
                tracing.event("MarkSpecializationFailure")
                if specialization.state is State.LOADING:
                    self._recorder.load_failed(load, error)
                on_load.failed(self._state, load, error, time.monotonic())
                return
            tracing.event("specializedPod")
            now = time.monotonic()
            on_load.succeeded(self._state, load, now)
            await asyncio.sleep(0)  # the caller is answered first
            self._recorder.loaded(load, now)
            self._served(specialization.function.key)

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
        self._recorder.ignored(function, ignored.of(self._state, function))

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


def shared_filename(uid: str, revision: str) -> str:
    """Each revision has its own: Fission's fetcher keeps a file that exists, and runtimes cache by path."""
    return f"{uid}-{revision}"


def order(
    resolved: ResolvedFunction,
    environment: Environment,
    pod: Pod,
    timeout: float = Settings.specialization_timeout,
    epoch: int = 0,
) -> Json:
    """The body of /specialize."""
    function, package = resolved.function, resolved.package
    filename = "user" if environment.version == 1 else "deployarchive"
    if environment.shared and environment.version > 1:
        filename = shared_filename(function.uid, resolved.revision)
    body = {
        "FetchReq": {
            "fetchType": 1,
            "package": {**_named(package.key), "resourceVersion": str(package.version)},
            "url": "",
            "storagesvcurl": "",
            "filename": filename,
            "secretList": list(map(_named, function.secrets)) or None,
            "configMapList": list(map(_named, function.config_maps)) or None,
            "keeparchive": environment.keep_archive,
        },
        "LoadReq": {
            "filepath": f"/userfunc/{filename}",
            "functionName": function.entrypoint,
            "url": "",
            "FunctionMetadata": {
                **_named(function.key),
                "uid": function.uid,
                "generation": function.generation,
            },
            "envVersion": environment.version,
        },
    }
    ours = {
        "podUID": pod.uid,
        "epoch": epoch,
        "archive": package.archive,
        "timeoutSeconds": math.ceil(timeout),
    }
    return body | {"Warmpool": ours} if pod.builtin_fetcher else body


def _named(key: Key) -> Json:
    return {"namespace": key.namespace, "name": key.name}
