"""A proxy in front of the real API server that logs each request and injects faults.

proxy.inject(method="PATCH", resource="pods", status=500, times=2)    # fail two writes
proxy.inject(method="PATCH", body="claimed", drop=True, after=True)   # apply it, lose the reply
held = proxy.inject(resource="leases", hold=True); await held.reached(); held.release()
proxy.inject(delay=0.1)                                               # slow everything
proxy.inject(path="metrics.k8s.io", status=200, text=json_text)       # answer in the server's place
proxy.cut_watches("pods", mid_line=True); proxy.expire_watches()      # the latter: 410 in the stream
stall = proxy.stall_watches("pods"); stall.release()                  # events wait, then flow
await proxy.refuse(); await proxy.open()                              # connection refused, and back
"""

import asyncio
import re
import ssl
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import orjson
from aiohttp import web
from yarl import URL

from hack.local import keys
from hack.local.control_plane import ControlPlane
from hack.local.faults import Fault, Faults
from hack.local.listener import Listener, body_of, drop
from hack.process import free_port

_PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+)?/([^/]+)(?:/([^/]+))?.*")
_REASONS = {
    404: "NotFound",
    409: "Conflict",
    410: "Expired",
    429: "TooManyRequests",
    503: "ServiceUnavailable",
}


@dataclass(eq=False)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    body: str = field(repr=False)
    resource: str  # the plural in the path, such as "pods"
    name: str
    watch: bool
    connection: object = field(default=None, repr=False)
    time: float = field(default_factory=time.monotonic, repr=False)
    status: int = 0  # the real server's answer, once it has given one


class Proxy:
    def __init__(self, plane: ControlPlane, kubeconfig: Path, token: str = "") -> None:
        self._upstream = plane.url
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self.kubeconfig = keys.write_kubeconfig(kubeconfig, self.url, plane.ca, token or plane.token)
        self.requests: list[Request] = []
        self._faults: Faults[Request] = Faults()
        self._stalls: Faults[Request] = Faults()
        self._watches: dict[Request, asyncio.Future[bytes | None]] = {}  # each resolves to its last bytes
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._tls.load_cert_chain(plane.certificate, plane.key)
        self._listener = Listener(self._handle)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=plane.ca), limit=0),
            timeout=aiohttp.ClientTimeout(connect=30),
        )

    async def open(self) -> None:
        await self._listener.open("127.0.0.1", self._port, self._tls)

    async def refuse(self) -> None:
        """Resets every connection and takes no more, until `open()`."""
        await self._listener.close()

    async def close(self) -> None:
        await self.refuse()
        await self._session.close()

    def inject(
        self,
        *,
        method: str = "",
        resource: str = "",
        path: str = "",
        body: str = "",
        watch: bool | None = None,
        where: Callable[[Request], bool] = lambda request: True,
        **how: Any,
    ) -> Fault[Request]:
        """Spoils requests that match all that is given. `path` and `body` are parts; `how` is a `Fault`."""

        def matches(request: Request) -> bool:
            return (
                method in ("", request.method)
                and resource in ("", request.resource)
                and watch in (None, request.watch)
                and path in request.path
                and body in request.body
                and where(request)
            )

        return self._faults.add(Fault(matches, **how))

    def stall_watches(self, resource: str = "") -> Fault[Request]:
        """Open and new watches go silent. On `release()` those still open catch up."""
        return self._stalls.add(Fault(lambda request: resource in ("", request.resource), hold=True))

    def cut_watches(self, resource: str = "", *, mid_line: bool = False) -> int:
        """Ends the connections of the open watches, and returns their number."""
        return self._end_watches(
            resource, b'{"type":"MODIFIED","object":{"metadata":{"na' if mid_line else None
        )

    def expire_watches(self, resource: str = "") -> int:
        """Ends the open watches with a 410 in the stream, and returns their number."""
        return self._end_watches(resource, orjson.dumps({"type": "ERROR", "object": _status(410)}) + b"\n")

    def clear(self) -> None:
        """Releases every fault and stall."""
        self._faults.clear()
        self._stalls.clear()

    def _end_watches(self, resource: str, last: bytes | None) -> int:
        ends = [
            end for watch, end in self._watches.items() if resource in ("", watch.resource) and not end.done()
        ]
        for end in ends:
            end.set_result(last)
        return len(ends)

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        body = await body_of(incoming)
        resource, name = parts.groups("") if (parts := _PATH.fullmatch(incoming.path)) else ("", "")
        watch = incoming.query.get("watch", "").lower() in ("true", "1")
        text = body.decode(errors="replace")
        request = Request(incoming.method, incoming.path, dict(incoming.query), text, resource, name, watch)
        request.connection = incoming.transport
        self.requests.append(request)

        fault = self._faults.pick(request)
        if fault and not fault.after and (answer := await _strike(fault, request, incoming)) is not None:
            return answer
        headers = {
            key: incoming.headers[key]
            for key in ("Authorization", "Accept", "Content-Type")
            if key in incoming.headers
        }
        url = URL(self._upstream + incoming.raw_path, encoded=True)
        try:
            async with self._session.request(
                request.method, url, data=body or None, headers=headers
            ) as upstream:
                request.status = upstream.status
                reply = None if watch and upstream.status == 200 else await upstream.read()
                if fault and fault.after and (answer := await _strike(fault, request, incoming)) is not None:
                    return answer
                if reply is None:
                    return await self._stream(request, incoming, upstream)
                headers = {
                    key: upstream.headers[key]
                    for key in ("Content-Type", "Retry-After")
                    if key in upstream.headers
                }
                return web.Response(status=upstream.status, body=reply, headers=headers)
        except aiohttp.ClientError:
            return drop(incoming)

    async def _stream(
        self, request: Request, incoming: web.BaseRequest, upstream: aiohttp.ClientResponse
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(incoming)

        async def relay() -> None:
            rest = b""
            async for chunk in upstream.content.iter_any():
                lines, newline, rest = (rest + chunk).rpartition(b"\n")
                while stall := self._stalls.pick(request):
                    await stall.strike(request)
                if newline:
                    await response.write(lines + newline)

        end = self._watches[request] = asyncio.get_running_loop().create_future()
        relaying = asyncio.create_task(relay())
        try:
            while incoming.transport and not (
                end.done() or relaying.done()
            ):  # polls, to notice a caller that left
                await asyncio.wait([end, relaying], timeout=1, return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._watches[request]
            relaying.cancel()
            (outcome,) = await asyncio.gather(relaying, return_exceptions=True)

        last = end.result() if end.done() else None
        if last:
            await response.write(last)
        orderly = last.endswith(b"\n") if last else outcome is None
        if not orderly and incoming.transport:
            incoming.transport.close()  # after what was written, but without the stream's proper end
        return response


async def _strike(fault: Fault[Request], request: Request, incoming: web.BaseRequest) -> web.Response | None:
    await fault.strike(request)
    if fault.drop:
        return drop(incoming)
    if not fault.status:
        return None
    body = fault.text.encode() or orjson.dumps(_status(fault.status))
    return web.Response(
        status=fault.status, body=body, content_type="application/json", headers=fault.headers
    )


def _status(code: int) -> dict[str, object]:
    failure = {
        "status": "Failure",
        "code": code,
        "reason": _REASONS.get(code, ""),
        "message": "injected fault",
    }
    return {"apiVersion": "v1", "kind": "Status", "metadata": {}, **failure}
