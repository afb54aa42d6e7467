"""A pod served inside the node's own process, which records what it is asked.

Its fetcher takes any number of loads, unlike a real one, so that a double load shows. Like a real one, it
refuses what is meant for another pod, or comes from an epoch that it has fenced off. It checks no signature,
and fetches only Secrets. Its runtime answers `{"pod", "function", "uid", "generation", "entrypoint",
"secrets"}`, after `?sleep=SECONDS` if asked, or 500 while it holds no function.

An entry point such as `hangs` or `hangs.v2` stands for bad code: see `Flaw`. Any other is sound.
"""

import asyncio
import base64
import contextlib
import enum
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import orjson
from aiohttp import web

from hack.api import UNREACHABLE, Api, ApiError
from hack.local.black_hole import black_hole
from hack.local.faults import Faults
from hack.local.listener import Listener, body_of, drop
from hack.local.sandbox import CannotStart, Sandbox
from shared import labels, protocol
from shared.wire import Fields, Json, Malformed

DIES_AFTER = 1.0  # seconds


class Flaw(enum.StrEnum):
    RAISES = "raises"  # each call gets the usual answer, with status 500
    HANGS = "hangs"  # no call ever ends
    EXITS = "exits"  # at each call
    DIES = "dies"  # it answers well, and exits soon after loading

    @classmethod
    def of(cls, entrypoint: str) -> "Flaw | None":
        return next((flaw for flaw in cls if flaw == entrypoint.partition(".")[0]), None)


@dataclass
class Load:
    """One request to /specialize that got past the fence."""

    pod: str
    namespace: str  # the function's
    function: str
    uid: str
    generation: int
    body: bytes = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    time: float = field(default_factory=time.monotonic, repr=False)
    applied: bool = False  # the runtime got the function, whatever the caller was told
    entrypoint: str = ""
    secrets: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)  # by name, and then by key


@dataclass
class History:
    loads: list[Load] = field(default_factory=list)
    staged: list[Json] = field(default_factory=list)  # the bodies of /stage
    pruned: list[Json] = field(default_factory=list)  # and of /prune
    epoch: int = 0  # the highest that /fence has accepted
    refused: list[str] = field(default_factory=list)  # the paths of requests that the fence stopped
    calls: int = 0
    running: int = 0  # calls under way now
    most_running: int = 0
    cut: int = 0  # calls that were under way when the runtime was stopped


class Simulated(Sandbox):
    instant = True

    def __init__(self, pod: Json, ip: str, history: History, faults: Faults[Load], api: Api) -> None:
        self._api = api
        self._namespace: str = pod["metadata"]["namespace"]
        self._name: str = pod["metadata"]["name"]
        self._uid: str = pod["metadata"]["uid"]
        self._ip = ip
        self._history = history
        self._faults = faults
        self._multiple = any(
            variable["name"].endswith("MULTIPLE_FUNCTIONS")
            for container in pod["spec"]["containers"]
            for variable in container.get("env", [])
        )
        self._functions: dict[str, Load] = {}
        self._running: dict[int, tuple[float, web.BaseRequest]] = {}  # calls, with when they came
        self._exits: list[asyncio.TimerHandle] = []
        self._listeners = {
            labels.FETCHER_PORT: Listener(self._fetcher),
            labels.RUNTIME_PORT: Listener(self._runtime),
        }
        self._silence = contextlib.ExitStack()
        self._stopped = {port: asyncio.Event() for port in self._listeners}

    async def start(self, container: Json) -> bool:
        port = _port(container)
        self._stopped[port].clear()
        try:
            await self._listen(port)
        except OSError as error:
            raise CannotStart("RunContainerError", str(error)) from error
        return True

    async def wait(self, container: Json) -> int:
        await self._stopped[port := _port(container)].wait()
        if port == labels.RUNTIME_PORT and self._exits:  # of its own accord
            await self._end(port)
            return 1
        return 137

    async def stop(self, container: Json, grace: float) -> None:
        port = _port(container)
        if port == labels.RUNTIME_PORT:
            self._history.cut += self._history.running
        await self._end(port)

    async def _end(self, port: int) -> None:
        if port == labels.RUNTIME_PORT:
            self._functions.clear()
            while self._exits:
                self._exits.pop().cancel()
        self._silence.close()
        await self._listeners[port].close()
        self._stopped[port].set()

    def _exit(self, delay: float) -> None:
        stopped = self._stopped[labels.RUNTIME_PORT]
        self._exits.append(asyncio.get_running_loop().call_later(delay, stopped.set))

    async def cut_off_fetcher(self) -> None:
        """It refuses connections, and its pod stays ready."""
        await self._listeners[labels.FETCHER_PORT].close()

    async def set_silent(self, silent: bool) -> None:
        """It answers no new connection, not even with a refusal."""
        self._silence.close()
        for port, listener in self._listeners.items():
            if silent and not self._stopped[port].is_set():
                listener.stop_accepting()
                self._silence.enter_context(black_hole(self._ip, port))
            elif not self._stopped[port].is_set():
                await self._listen(port)

    async def _listen(self, port: int) -> None:
        await self._listeners[port].open(self._ip, port)

    async def _fetcher(self, request: web.BaseRequest) -> web.Response:
        if request.path in protocol.ORDERS:
            return await self._obey(request, await body_of(request))
        if request.path.startswith(labels.PRESTOP_PATH):
            await asyncio.sleep(float(request.path.rpartition("/")[2]) if self._history.loads else 0)
        elif request.path not in ("/healthz", "/readiness-healthz", "/wsevent/start", "/wsevent/end"):
            return web.Response(status=404, text="there is no such route")
        return web.Response()

    async def _obey(self, request: web.BaseRequest, body: bytes) -> web.Response:
        history = self._history
        try:
            order = protocol.ORDERS[request.path].read(body)
        except Malformed as error:
            return web.Response(status=400, text=str(error))
        fenced_off = order.to and order.to.epoch < history.epoch and not isinstance(order, protocol.Inspect)
        if fenced_off or (order.to and order.to.pod_uid != self._uid):
            history.refused.append(request.path)
            return web.Response(status=409, text="that is meant for another pod, or of an earlier epoch")
        match order:
            case protocol.Fence():
                history.epoch = order.to.epoch
                return web.json_response(body=protocol.Fenced(bool(history.loads)).write())
            case protocol.Stage():
                history.staged.append(orjson.loads(body))
                return web.Response(status=409 if history.loads else 200)
            case protocol.Prune():
                history.pruned.append(orjson.loads(body))
                return web.json_response(body=protocol.Pruned(0).write())
            case protocol.Inspect():
                ages = self._oldest_call(abandoned=True), self._oldest_call(abandoned=False)
                return web.json_response(body=protocol.Inspected(*ages, len(self._running)).write())
        return await self._specialize(request, order, body)

    def _oldest_call(self, *, abandoned: bool) -> int:
        now = time.monotonic()
        ages = (now - came for came, call in self._running.values() if (call.transport is None) == abandoned)
        return math.ceil(1000 * max(ages, default=0))

    async def _specialize(self, request: web.BaseRequest, order: protocol.Load, body: bytes) -> web.Response:
        meta = Fields(order.runtime).child("FunctionMetadata")
        namespace, name, uid = (meta.get(key, "") for key in ("namespace", "name", "uid"))
        load = Load(self._name, namespace, name, uid, meta.get("generation", 0), body, request.headers)
        load.entrypoint = Fields(order.runtime).get("functionName", "")
        self._history.loads.append(load)
        try:
            for secret in (mount.source.within(self._namespace) for mount in order.secrets):
                load.secrets[secret.name] = await self._secret(secret)
        except (ApiError, *UNREACHABLE) as error:
            missing = isinstance(error, ApiError) and error.status == 404
            return web.Response(status=404 if missing else 502, text=f"cannot read a Secret: {error}")

        if fault := self._faults.pick(load):
            if fault.after:
                self._apply(load)
            await fault.strike(load)
            if fault.drop:
                return drop(request)
            if fault.status:
                return web.Response(
                    status=fault.status, text=fault.text or "injected fault", headers=fault.headers
                )
        if not load.applied:
            self._apply(load)
        return web.json_response(body=protocol.Fetched().write()) if order.to else web.Response()

    async def _secret(self, secret: protocol.Reference) -> dict[str, str]:
        data = (await self._api.get("Secret", secret.name, secret.namespace)).get("data", {})
        return {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}

    def _apply(self, load: Load) -> None:
        load.applied = True
        self._functions[load.uid if self._multiple else ""] = load
        if Flaw.of(load.entrypoint) is Flaw.DIES:
            self._exit(DIES_AFTER)

    async def _runtime(self, request: web.BaseRequest) -> web.Response:
        load = self._functions.get(
            request.headers.get("X-Fission-Function-Uid", "") if self._multiple else ""
        )
        if not load:
            return web.Response(status=500, text="that function is not loaded")
        history = self._history
        history.calls += 1
        history.running += 1
        history.most_running = max(history.most_running, history.running)
        flaw = Flaw.of(load.entrypoint)
        self._running[id(request)] = time.monotonic(), request
        try:
            if flaw is Flaw.EXITS:
                self._exit(0)
            if flaw in (Flaw.EXITS, Flaw.HANGS):
                await asyncio.Future()  # until the runtime ends
            await asyncio.sleep(float(request.query.get("sleep", 0)))
        finally:
            history.running -= 1
            del self._running[id(request)]
        told = ("pod", "function", "uid", "generation", "entrypoint", "secrets")
        answer = {name: getattr(load, name) for name in told}
        return web.json_response(answer, status=500 if flaw is Flaw.RAISES else 200)


class Bare(Simulated):
    """For tens of thousands of pods: no runtime, and a fetcher's socket only until the pod is loaded."""

    def __init__(self, pod: Json, ip: str, history: History, faults: Faults[Load], api: Api) -> None:
        super().__init__(pod, ip, history, faults, api)
        self._born_loaded = labels.LOADED in pod["metadata"].get("annotations", {})

    async def _listen(self, port: int) -> None:
        if port == labels.FETCHER_PORT and not self._born_loaded:
            await super()._listen(port)

    async def _secret(self, secret: protocol.Reference) -> dict[str, str]:
        return {}

    async def _specialize(self, request: web.BaseRequest, order: protocol.Load, body: bytes) -> web.Response:
        response = await super()._specialize(request, order, body)
        response.force_close()
        self._listeners[labels.FETCHER_PORT].stop_accepting()
        return response


def _port(container: Json) -> int:
    return labels.FETCHER_PORT if container["name"] == labels.FETCHER_CONTAINER else labels.RUNTIME_PORT
