"""Fission and warmpool on one node, each behind a real router and with its own pool of each Environment."""

import asyncio
import contextlib
import copy
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import orjson

from controller.causes import Cause
from controller.records import Pod
from hack import fission, manifests
from hack.api import Api, ApiError
from hack.bench import samples
from hack.bench.common import BRIEF, SECRET, each
from hack.namespace import Namespace, is_ready
from hack.node.cluster import Node
from hack.router import Router
from hack.waiting import eventually
from shared import labels
from shared.errors import UserError
from shared.wire import Json

WARMPOOL_URL = "http://warmpool.warmpool"
ROUTER_PORT = 8888
PATIENCE = 900
# For our controller and Fission's programs, which ask for none, so that starting pods do not starve them.
CPU_SHARE = {"resources": {"requests": {"cpu": "150m"}}}
BUILT = {"status": {"buildstatus": "none"}}  # Fission's fetcher refuses a Package without a status


@dataclass(frozen=True)
class Call:
    sent: float  # by the clock that the pods share
    seconds: float
    answer: Json

    @property
    def was_staged(self) -> bool:
        return bool(self.answer["written"] < self.sent)


@dataclass(frozen=True)
class Side:
    name: str
    router: str
    idle: str  # selects its idle pods


class Gateway:
    def __init__(self, node: Node, api: Api, http: aiohttp.ClientSession) -> None:
        self.space = Namespace(api, "default", "")
        self.node = node
        self.http = http
        self._stock = fission.Fission(node, fission.Release.find())
        self._images: dict[str, str] = {}
        self._made = 0
        self.sides: list[Side] = []  # Fission's, then ours

    async def install(self, values: Json) -> None:
        self._stock.load()
        self._images = fission.load_runtimes(self.node)
        shares = {
            "executor": CPU_SHARE,
            "router": {"replicas": 1, **CPU_SHARE},
            "storagesvc": CPU_SHARE,
            "webhook": {"replicas": 1, **CPU_SHARE},
        }
        self._stock.install({"internalAuth": {"secret": SECRET}, **shares}, executor_url=WARMPOOL_URL)
        await self._spare("router", "executor", "storagesvc")
        await self.space.api.create(await self._second_router())
        await self.install_warmpool(values)
        self.sides = [
            Side("Fission", await self._router("second"), f"managed=true,!{labels.POOL}"),
            Side("warmpool", await self._router("router"), f"{labels.STATE}={labels.IDLE},{labels.POOL}"),
        ]

    async def install_warmpool(self, values: Json) -> None:
        """With the chart's defaults, but for Fission's signing key and these values."""
        signing = {"existingSecret": "fission-internal-auth", "existingSecretNamespace": fission.NAMESPACE}
        await asyncio.to_thread(self.node.install, {"signing": signing, **values})

        async def rolled() -> bool:
            return all(map(is_ready, await self.space.api.list("Pod", "warmpool")))

        await eventually(rolled, PATIENCE, interval=1)

    async def environment(self, name: str, size: int, **spec: Json) -> None:
        await self.space.environment(name, image=self._images[name], poolsize=size, **BRIEF, **spec)

    async def resize(self, runtime: str, size: int) -> None:
        await self.space.patch("Environment", runtime, {"spec": {"poolsize": size}})
        await self.filled(runtime, size)

    async def filled(self, runtime: str, size: int) -> None:
        async def ready() -> bool:
            pools = [await self.space.pods(side.idle, environmentName=runtime) for side in self.sides]
            return all(sum(map(is_ready, pods)) >= size for pods in pools)

        await eventually(ready, PATIENCE, interval=1)

    async def rolled_for_staging(self) -> None:
        """Waits until no idle pod of ours is left from before staging was turned on."""

        async def rolled() -> bool:
            return all(Pod.parse(pod).can_stage for pod in await self.space.pods(self.sides[1].idle))

        await eventually(rolled, PATIENCE, interval=1)

    async def staged(self, runtime: str) -> None:
        """Waits until each of our idle pods has an archive, or the rest would unpack beside a timed call."""

        async def every() -> bool:
            (pool,) = (pool for pool in (await _status())["pools"] if pool["name"] == runtime)
            return bool(0 < pool["staged"] == pool["ready"])

        await eventually(every, 120, what=f"the staged pods of {runtime}", interval=0.3)

    async def literal(self, name: str, runtime: str, code: str) -> None:
        await self.space.patch(
            "Package", await self.space.package(name, runtime, code), BUILT, subresource="status"
        )

    async def build(self, name: str, runtime: str, source: manifests.Code) -> None:
        """A Package that Fission's builder makes, and puts in the storage service."""
        await self.space.package(
            name, runtime, source=manifests.literal(source), deployment={}, buildcmd="build"
        )

        async def built() -> bool:
            status = (await self.space.get("Package", name)).get("status", {})
            if status.get("buildstatus") == "failed":
                raise UserError(f"the build of {name} failed: {status.get('buildlog')}")
            return bool(status.get("buildstatus") == "succeeded")

        await eventually(built, PATIENCE, interval=1)

    async def copy(self, package: str, number: int) -> str:
        """Of a built Package, by a URL of its own, so that what is staged for one is of no use to another."""
        spec, name = (await self.space.get("Package", package))["spec"], f"{package}-copy-{number}"
        archive = spec["deployment"] | {"url": f"{spec['deployment']['url']}&copy={number}"}
        await self.space.package(name, spec["environment"]["name"], deployment=archive)
        await self.space.patch("Package", name, BUILT, subresource="status")
        return name

    def upload(self, name: str, runtime: str, archive: Path) -> None:
        """A Package whose archive is in the storage service."""
        arguments = f"package create --namespace={self.space.name} --name={name} --env={runtime}".split()
        self._stock.cli(
            *arguments, f"--deployarchive={archive}", env={"FISSION_INTERNAL_AUTH_SECRET": SECRET}
        )

    async def functions(
        self, runtime: str, package: str, count: int, secrets: list[str], **spec: object
    ) -> list[str]:
        """New ones, returned once both routers know them."""
        self._made += count
        names = [f"{package}-{number}" for number in range(self._made - count, self._made)]
        source = {"packageref": {"name": package, "namespace": self.space.name}, "functionName": "main.main"}

        async def make(name: str) -> None:
            await self.space.function(
                name, runtime, None, package=source, secrets=secrets, functionTimeout=120, **spec
            )
            await self.route(name)

        await eventually(self._admits, interval=0.5)
        await each(names, make)
        return names

    async def route(self, name: str) -> None:
        """Gives a new function a trigger, and waits until both routers know it."""
        await eventually(lambda: self._finalized(name), interval=0.3)
        route = {"relativeurl": f"/{name}", "methods": ["GET"], "functionref": {"type": "name", "name": name}}
        await self.space.create("HTTPTrigger", name, spec=route)
        await eventually(lambda: self._routed(name), interval=0.3)

    async def call(self, side: Side, function: str) -> Call:
        sent, began = time.time(), time.perf_counter()
        async with self.http.get(f"{side.router}/{function}") as reply:
            body = await reply.read()
        seconds = time.perf_counter() - began
        if reply.status != 200:
            raise UserError(f"{side.name} answered {reply.status} for {function}: {body[:300]!r}")
        if (answer := orjson.loads(body))["word"] not in (samples.WORD, "none"):
            raise UserError(f"{function} was loaded without its Secret")
        return Call(sent, seconds, answer)

    async def sample(self, side: Side, function: str) -> list[Call]:
        """Fission's executor fails a cold start now and then. Such a call is shown, and does not count."""
        try:
            return [await self.call(side, function)]
        except UserError as error:
            if side is not self.sides[0]:
                raise
            print(f"  left out: {error}", flush=True)
            return []

    async def clear(self) -> None:
        """Deletes the functions, and the pods that served them."""
        await eventually(self._admits, interval=0.5)
        for kind in ("HTTPTrigger", "Function"):
            await self.space.api.delete_all(kind, self.space.name)
        for pod in await self.space.pods(labels.FUNCTION_NAME):
            await self.space.delete("Pod", pod, grace=1)

    async def restarts(self) -> dict[str, int]:
        """By pod, of those of Fission's programs and of ours that have restarted."""
        pods = [
            pod for home in (fission.NAMESPACE, "warmpool") for pod in await self.space.api.list("Pod", home)
        ]
        return {
            pod["metadata"]["name"]: container["restartCount"]
            for pod in pods
            for container in pod["status"].get("containerStatuses", [])
            if container["restartCount"]
        }

    async def check_room(self) -> None:
        """A node too full for the refills would flatter a burst."""
        for pod in map(Pod.parse, await self.space.api.list("Pod", self.space.name)):
            if pod.problem and pod.problem.cause is Cause.SCHEDULING:
                raise UserError(f"the node has no room for pod {pod.key.name}")

    async def _admits(self) -> bool:
        """After a burst has starved Fission's webhook, the API server's first call to it can fail."""
        with contextlib.suppress(ApiError):
            await self.space.api.create(manifests.function("probe", self.space.name, "probe"), dryRun="All")
            return True
        return False

    async def _finalized(self, function: str) -> bool:
        """Adding the finalizer also fills in defaults, which makes a new generation."""
        found = await self.space.get("Function", function)
        return self._stock.release.minor < 25 or "finalizers" in found["metadata"]

    async def _routed(self, function: str) -> bool:
        for side in self.sides:  # the wrong method shows a route without calling its function
            async with self.http.put(f"{side.router}/{function}") as reply:
                if reply.status != 405:
                    return False
        return True

    async def _spare(self, *deployments: str) -> None:
        """A burst can starve them for so long that their liveness probes would have them killed."""
        removal = {"op": "remove", "path": "/spec/template/spec/containers/0/livenessProbe"}
        for name in deployments:
            await self.space.api.patch("Deployment", name, fission.NAMESPACE, [removal])
        self._stock.restart(*deployments)

    async def _second_router(self) -> Json:
        """A router calls one executor. The chart's calls warmpool, and this copy of it calls Fission's."""
        spec = copy.deepcopy((await self.space.api.get("Deployment", "router", fission.NAMESPACE))["spec"])
        spec["selector"] = {"matchLabels": {"svc": "second"}}
        spec["template"]["metadata"]["labels"] = {"svc": "second"}
        arguments = spec["template"]["spec"]["containers"][0]["args"]
        at = arguments.index("--executorUrl") + 1
        arguments[at] = arguments[at].replace(WARMPOOL_URL, fission.EXECUTOR_URL)
        return {
            "kind": "Deployment",
            "metadata": {"name": "second", "namespace": fission.NAMESPACE},
            "spec": spec,
        }

    async def _router(self, name: str) -> str:
        async def ready() -> list[Json]:
            return list(
                filter(is_ready, await self.space.api.list("Pod", fission.NAMESPACE, labels=f"svc={name}"))
            )

        (pod,) = await eventually(ready, PATIENCE, what=f"the router {name}", interval=0.5)
        return f"http://{pod['status']['podIP']}:{ROUTER_PORT}"


async def _status(query: str = "") -> Json:
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((controller := Router(WARMPOOL_URL, SECRET)).close)
        reply = await controller.read(f"/v2/status{query}")
    assert reply.status == 200, reply.text
    return dict(reply.json())


@contextlib.asynccontextmanager
async def installed(node: Node, values: Json) -> AsyncIterator[Gateway]:
    api = Api.from_kubeconfig(node.kubeconfig)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(api.close)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        gateway = Gateway(node, api, http)
        await gateway.install(values)
        yield gateway
