"""Very many specialized pods, each with a Function of its own.

One of each is made the usual way. The others are copies of their stored bytes under new names and UIDs,
put straight into etcd as a restored backup would be, since through the API server they would take minutes.
It serves them like any others. No node runs them, and they share one address that nobody calls.
"""

import time
import uuid
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager

import aiohttp
import orjson
from aiohttp import web

from hack.bench import load
from hack.bench.common import ONE_POD, SECRET, as_routed, each
from hack.local.control_plane import ETCD
from hack.local.node import BARE_IMAGE
from hack.local.programs import Controller
from hack.local.space import Space
from hack.waiting import eventually
from shared import labels, protocol, serving
from shared.wire import Json


class Crowd:
    def __init__(self, space: Space, function: Json, pod: Json) -> None:
        self.space = space
        self.functions = [as_routed(function)]
        self.names: set[str] = set()  # of the copies
        self._models = {"fission.io/functions": function["metadata"], "pods": pod["metadata"]}
        self._ip: str = pod["status"]["podIP"]
        self._keys: list[str] = []
        self._serial = 0

    @classmethod
    async def of_one(cls, space: Space) -> "Crowd":
        controller = await space.controller(secret=SECRET)
        await space.environment(image=BARE_IMAGE, poolsize=1)
        await space.package("shared")  # a name that the copies keep, or theirs would be missing
        package = {"packageref": {"name": "shared", "namespace": space.name}}
        function = await space.function("function-model", code=None, package=package, **ONE_POD)
        await controller.untap(function, await controller.get(function))

        async def recorded() -> tuple[Json, Json]:
            pods, stored = await space.pods(labels.FUNCTION_UID), await space.get("Function", function)
            assert pods and labels.LOADED in pods[0]["metadata"]["annotations"]
            assert stored.get("status", {}).get("conditions")  # the rest of it is there by default
            assert [owner["kind"] for owner in pods[0]["metadata"]["ownerReferences"]] == ["Namespace"]
            return stored, pods[0]

        crowd = cls(space, *await eventually(recorded))
        await space.warm(size=1)
        await controller.stop()
        await space.node.abandon(space.name)
        return crowd

    async def grow(self, size: int) -> None:
        keys = [
            f"/registry/{kind}/{self.space.name}/{m['name']}".encode() for kind, m in self._models.items()
        ]
        replies = await self._etcd("range", ({"key": _text(key)} for key in keys))
        stored = {key: b64decode(reply["kvs"][0]["value"]) for key, reply in zip(keys, replies, strict=True)}
        copies = [self._copy(stored) for _ in range(size - len(self.functions))]
        for puts in zip(*copies, strict=True):  # the Functions, then the pods
            await self._etcd("put", puts)

    def _copy(self, stored: dict[bytes, bytes]) -> list[Json]:
        """Each new text is as long as the old one, which keeps a protobuf whole."""
        self._serial += 1
        changes = {}
        for metadata in self._models.values():
            changes[metadata["name"]] = name = f"{metadata['name'][:-5]}{self._serial:05}"
            changes[metadata["uid"]] = str(uuid.uuid4())
            self.names.add(name)

        def changed(data: bytes) -> bytes:
            for old, new in changes.items():
                data = data.replace(old.encode(), new.encode())
            return data

        self.functions.append(orjson.loads(changed(orjson.dumps(self.functions[0]))))
        puts = [{"key": _text(changed(key)), "value": _text(changed(value))} for key, value in stored.items()]
        self._keys += [put["key"] for put in puts]
        return puts

    async def disperse(self) -> None:
        """Deletes the copies."""
        await self._etcd("deleterange", ({"key": key} for key in reversed(self._keys)))
        del self.functions[1:], self._keys[:]

    async def _etcd(self, action: str, requests: Iterable[Json]) -> list[Json]:
        """Not as one transaction, which would give many objects the same resourceVersion."""
        socket = aiohttp.UnixConnector(str(self.space.cluster.folder / ETCD.removeprefix("unix://")))
        async with aiohttp.ClientSession(connector=socket, raise_for_status=True) as etcd:

            async def send(request: Json) -> Json:
                reply = await etcd.post(f"http://localhost/v3/kv/{action}", data=orjson.dumps(request))
                return dict(await reply.json())

            return await each(requests, send, at_once=4)

    def answering(self) -> AbstractAsyncContextManager[object]:
        """Stands in for their fetchers, which a leader asks before it lends while its watch is down."""

        async def fenced(request: web.Request) -> web.Response:
            return web.Response(body=protocol.Fenced(used=True).write())

        app = web.Application()
        app.router.add_post(protocol.Fence.ROUTE, fenced)
        return serving.listen(app, self._ip, labels.FETCHER_PORT)

    async def adopt(self, *, proxy: bool = False) -> tuple[Controller, float]:
        """A new controller, and the seconds from its launch until it lends the last pod."""
        began = time.perf_counter()
        controller = await self.space.controller(secret=SECRET, proxy=proxy)
        await controller.untap(self.functions[-1], await controller.get(self.functions[-1]))
        return controller, time.perf_counter() - began

    async def time_adoption(self) -> float:
        controller, seconds = await self.adopt()
        await controller.stop()
        return seconds

    def job(self, controller: Controller) -> load.Job:
        return load.Job(controller.url, load.Leases(self.functions, SECRET), controller.process.pid)


def _text(data: bytes) -> str:
    return b64encode(data).decode()
