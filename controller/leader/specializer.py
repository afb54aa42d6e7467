"""Asks a pod's fetcher to load a function. Each load has its own task, which outlives its caller."""

import asyncio
import contextvars
import math
import time
from collections.abc import Callable

import aiohttp
import orjson

from controller.causes import Cause
from controller.core import on_load
from controller.core.errors import Blocked
from controller.core.pod_state import Specialization, State
from controller.core.resolve import ResolvedFunction
from controller.core.state import LeaderState, Load
from controller.keyring import Keyring
from controller.records import Environment, Function, Key, Pod
from controller.settings import Settings
from controller.telemetry.recorder import Recorder
from shared import labels, serving, signing, tracing
from shared.wire import Json

CONNECT_TIMEOUT = 3.0
MAX_ERROR_BYTES = 1000
POD_FAULTS = {401, 409, 429, 502, 503, 504, 507}  # statuses that say nothing about the function
DISK_FAULT = "cannot write the function's files"  # which the first release's fetcher reports with a 500


def load_time(function: Function, settings: Settings) -> float:
    return max(function.specialization_timeout, settings.specialization_timeout)


class Specializer:
    def __init__(
        self,
        state: LeaderState,
        keyring: Keyring,
        recorder: Recorder,
        session: aiohttp.ClientSession,
        served: Callable[[Key], None],
    ) -> None:
        self._state = state
        self._keyring = keyring
        self._recorder = recorder
        self._session = session
        self._served = served
        self._loads: set[asyncio.Task[None]] = set()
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

    def start(self, load: Load) -> None:
        task = asyncio.create_task(self._load(load), context=contextvars.Context())
        self._loads.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, load: asyncio.Task[None]) -> None:
        self._loads.discard(load)
        if not load.cancelled() and (error := load.exception()) and not self._crash.done():
            self._crash.set_exception(error)

    async def _load(self, load: Load) -> None:
        specialization, pod = load.specialization, load.specialization.pod.observed
        timeout = load_time(specialization.function, self._state.settings)
        with tracing.span("coldstart/specialize", load.waiter.trace if load.waiter else {}):
            tracing.event(
                "foundPod", {"pod-name": pod.key.name, "pod-namespace": pod.key.namespace, "pod-ip": pod.ip}
            )
            try:
                await self._specialize(
                    specialization,
                    orjson.dumps(order(load.resolved, load.environment, pod, timeout)),
                    timeout,
                )
            except Blocked as error:
                tracing.event("MarkSpecializationFailure")
                if specialization.state is State.LOADING:
                    self._recorder.load_failed(specialization, error)
                on_load.failed(self._state, load, error, time.monotonic())
                return
            tracing.event("specializedPod")
            now = time.monotonic()
            on_load.succeeded(self._state, load, now)
            await asyncio.sleep(0)  # the caller is answered first
            self._recorder.loaded(load, now)
            self._served(specialization.function.key)

    async def _specialize(self, specialization: Specialization, body: bytes, limit: float) -> None:
        pod = specialization.pod.observed
        url = f"http://{serving.host_port(specialization.pod.host, labels.FETCHER_PORT)}/specialize"
        failed = f"Function {specialization.function.key} did not load in pod {pod.key.name}"
        timeout = aiohttp.ClientTimeout(total=limit, connect=min(CONNECT_TIMEOUT, limit / 2))
        try:
            for key in self._keyring.fetcher_keys(pod.key.namespace, pod.key_id) or [b""]:
                headers = {"Content-Type": "application/json", **tracing.headers()}
                if key:
                    headers |= signing.sign(key, "POST", "/specialize", body, time.time())
                async with self._session.post(
                    url, data=body, headers=headers, timeout=timeout, allow_redirects=False
                ) as response:
                    if response.status == 200:
                        return
                    cause = (await response.content.read(MAX_ERROR_BYTES)).decode(errors="replace").strip()
                if response.status != 401:  # the one failure that is known to have changed nothing
                    break
        except aiohttp.ClientError as error:
            raise Blocked(502, Cause.LOAD_FAILED, f"{failed}: its fetcher does not answer: {error}") from None
        except TimeoutError:
            raise Blocked(408, Cause.LOAD_TIMEOUT, f"{failed} within {limit:g} s") from None
        status = 502 if response.status in POD_FAULTS or cause.startswith(DISK_FAULT) else 422
        raise Blocked(
            status, Cause.LOAD_FAILED, f"{failed}: {cause or f'its fetcher answered {response.status}'}"
        )


def order(
    resolved: ResolvedFunction,
    environment: Environment,
    pod: Pod,
    timeout: float = Settings.specialization_timeout,
) -> Json:
    """The body of /specialize."""
    function, package = resolved.function, resolved.package
    filename = "user" if environment.version == 1 else "deployarchive"
    if environment.shared and environment.version > 1:
        # Fission's fetcher keeps a file that exists, and runtimes cache modules by their path.
        filename = f"{function.uid}-{resolved.revision}"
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
    ours = {"podUID": pod.uid, "archive": package.archive, "timeoutSeconds": math.ceil(timeout)}
    return body | {"Warmpool": ours} if pod.builtin_fetcher else body


def _named(key: Key) -> Json:
    return {"namespace": key.namespace, "name": key.name}
