"""Two ways to make an HTTP request: straight to a URL, or to a pod's port through the API server.

A port-forward, unlike the API server's proxy, passes NetworkPolicies and sidecars, and alters no byte.
"""

import asyncio
import contextlib
import ipaddress
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import aiohttp
from yarl import URL

from controller.kube.client import ApiError, Client
from controller.kube.resources import PODS
from controller.records import Key
from shared.errors import UserError

# In this protocol a message's first byte names its channel, and each channel opens with the port's number.
PROTOCOL = "v4.channel.k8s.io"
DATA, ERRORS = b"\0", b"\1"
CHUNK = 1 << 16


@dataclass(frozen=True)
class Reply:
    status: int
    headers: list[tuple[str, str]]
    body: bytes

    @property
    def cause(self) -> str:
        text = self.body[:1000].decode(errors="replace").strip()
        return f"{text} (status {self.status})" if text else f"status {self.status}"


class Unavailable(UserError):
    """Another try may succeed, as after a change of leader."""


class Forbidden(UserError):
    """By RBAC."""


class Late(Unavailable):
    """A request's time ran out."""


def is_loopback(url: str) -> bool:
    try:
        host = URL(url).host or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def _once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """On these errors aiohttp would repeat a GET, and so run a function twice."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientError(error) from None


class Route:
    """Straight to `url`."""

    def __init__(self, url: str) -> None:
        self.name = self._url = url.rstrip("/")

    async def request(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> Reply:
        """`path` is sent as it is. Any status is returned."""
        try:
            async with (
                asyncio.timeout(timeout),
                self._connector() as connector,
                aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session,
            ):
                url = URL(self._url + path, encoded=True)
                async with session.request(
                    method, url, data=body, headers=headers, allow_redirects=False, middlewares=[_once]
                ) as response:
                    return Reply(response.status, list(response.headers.items()), await response.read())
        except TimeoutError:
            raise Late(f"{self.name} did not answer within {timeout:g} s") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise Unavailable(f"no answer from {self.name}: {error}") from None

    def _connector(self) -> contextlib.AbstractAsyncContextManager[aiohttp.BaseConnector | None]:
        return contextlib.nullcontext()


class Forward(Route):
    """Each request gets a port-forward of its own, behind a socket in a private folder."""

    def __init__(self, api: Client, pod: Key, port: int) -> None:
        super().__init__(f"http://localhost:{port}")
        self.name = f"pod {pod}"
        self._api = api
        self._pod = pod
        self._port = port

    @contextlib.asynccontextmanager
    async def _connector(self) -> AsyncIterator[aiohttp.BaseConnector | None]:
        async with contextlib.AsyncExitStack() as stack:
            tunnel = _Tunnel(await stack.enter_async_context(await self._open()))
            path = stack.enter_context(tempfile.TemporaryDirectory()) + "/socket"
            stack.callback((await asyncio.start_unix_server(tunnel.attach, path)).close)
            stack.push_async_callback(tunnel.close)
            try:
                yield aiohttp.UnixConnector(path)
            except aiohttp.ClientError as error:
                raise aiohttp.ClientError(tunnel.error or error) from None

    async def _open(self) -> aiohttp.ClientWebSocketResponse:
        path = f"{PODS.path(*self._pod)}/portforward"
        try:
            return await self._api.websocket(path, {"ports": str(self._port)}, PROTOCOL)
        except ApiError as error:
            causes = {
                403: f"you need `get` and `create` on pods/portforward in namespace {self._pod.namespace}",
                404: "it does not exist",
            }
            kind = {401: UserError, 403: Forbidden}.get(error.status, Unavailable)
            raise kind(f"cannot forward to {self.name}: {causes.get(error.status, error)}") from None


class _Tunnel:
    """Copies bytes both ways between one local connection and the websocket."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self.error = ""  # in the kubelet's words
        self._socket = socket
        self._tasks: list[asyncio.Task[None]] = []

    def attach(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks += map(asyncio.create_task, (self._send(reader), self._receive(writer)))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)  # the request has reported any failure

    async def _send(self, reader: asyncio.StreamReader) -> None:
        while chunk := await reader.read(CHUNK):
            await self._socket.send_bytes(DATA + chunk)

    async def _receive(self, writer: asyncio.StreamWriter) -> None:
        opened: set[bytes] = set()
        with contextlib.closing(writer):
            while (message := await self._socket.receive()).type is aiohttp.WSMsgType.BINARY:
                channel = message.data[:1]
                payload = message.data[1 if channel in opened else 3 :]
                opened.add(channel)
                if channel == DATA:
                    writer.write(payload)
                    await writer.drain()
                elif channel == ERRORS:
                    self.error += payload.decode(errors="replace")
