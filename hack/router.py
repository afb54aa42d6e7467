"""Talks to an executor as Fission's router does, less the retries. A function is its whole object."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
import orjson

from shared import signing
from shared.wire import Json


@dataclass(frozen=True)
class Reply:
    status: int
    text: str
    headers: Mapping[str, str]
    address: str  # of whoever answered

    def json(self) -> Any:
        return orjson.loads(self.text)


class Refused(Exception):
    """The executor answered with something other than 200."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(f"{reply.status}: {reply.text.strip()}")
        self.status, self.text, self.headers = reply.status, reply.text, reply.headers


class Router:
    def __init__(self, url: str, secret: str = "") -> None:
        self.url = url
        self.secret = secret  # signs every request while it is set
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=150)
        )

    async def close(self) -> None:
        await self._session.close()

    async def get(self, function: Json) -> str:
        """Takes a lease, and returns the pod's address."""
        return await self._accepted("/v2/getServiceForFunction", function)

    async def untap(self, function: Json, address: str) -> None:
        await self._accepted("/v2/unTapService", _record(function["metadata"], address))

    async def tap(self, function: Json, address: str) -> None:
        meta = {
            k: v
            for k, v in function["metadata"].items()
            if k in ("name", "namespace", "uid", "resourceVersion")
        }
        await self._accepted("/v2/tapServices", [_record(meta, f"http://{address}")])

    async def call(self, function: Json, path: str = "/", body: bytes | None = None) -> Reply:
        """One whole call: get, the request to the pod, untap."""
        address = await self.get(function)
        try:
            return await self.invoke(function, address, path, body)
        finally:
            await self.untap(function, address)

    async def invoke(self, function: Json, address: str, path: str = "/", body: bytes | None = None) -> Reply:
        """Only the request to the pod: a GET, or a POST of `body`."""
        meta = function["metadata"]
        headers = {f"X-Fission-Function-{key.title()}": meta[key] for key in ("uid", "name", "namespace")}
        return await self._send("GET" if body is None else "POST", f"http://{address}", path, body, headers)

    async def post(
        self, path: str, body: object, *, sign: bool = True, headers: Mapping[str, str] = {}
    ) -> Reply:
        """Any status is returned. Bytes go as they are, and anything else as JSON."""
        data = body if isinstance(body, bytes) else orjson.dumps(body)
        signature = self.signature("POST", path, data) if sign else {}
        return await self._send(
            "POST", self.url, path, data, {"Content-Type": "application/json", **signature, **headers}
        )

    async def read(self, path: str, *, sign: bool = True) -> Reply:
        """A GET, such as /v2/status or /metrics. Any status is returned."""
        return await self._send("GET", self.url, path, None, self.signature("GET", path, b"") if sign else {})

    async def ready(self) -> bool:
        try:
            return (await self.read("/readyz")).status == 200
        except aiohttp.ClientError:
            return False

    def signature(self, method: str, path: str, body: bytes) -> dict[str, str]:
        if not self.secret:
            return {}
        return signing.sign(signing.derive(self.secret.encode(), "executor"), method, path, body, time.time())

    async def _accepted(self, path: str, body: object) -> str:
        reply = await self.post(path, body)
        if reply.status != 200:
            raise Refused(reply)
        return reply.text

    async def _send(
        self, method: str, url: str, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Reply:
        async with self._session.request(method, url + path, data=body, headers=headers) as response:
            text = (await response.read()).decode(errors="replace")
            return Reply(response.status, text, response.headers, url.partition("://")[2])


def _record(metadata: Json, url: str) -> Json:
    return {"FnMetadata": metadata, "FnExecutorType": "poolmgr", "ServiceURL": url}
