"""Requests to the API server as raw JSON, each with a deadline.

kubernetes-asyncio supplies configuration, credentials and the HTTP session. Its models are too slow to
decode with, and its raw responses neither time out nor raise, so that part is here.
"""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator, Mapping

import aiohttp
import orjson

from controller.kube import credentials, decoding
from controller.kube.credentials import Credentials
from shared.errors import UserError
from shared.wire import Json, shortened

TIMEOUT = 10.0
PAGE_SIZE = 100  # about 20 ms of decoding for pods, so a list never holds up the event loop for long
MAX_PAGE_BYTES = 4 << 20  # unless the page is a single object
MAX_OBJECT_BYTES = 32 << 20  # etcd stores 1.5 MiB at most, but JSON escapes can make that many times larger

Query = Mapping[str, str]


class ApiError(Exception):
    """A failed request. With status 0 there was no answer, and a write may or may not have landed."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(shortened(message))  # a verdict on a pod quotes each bad field
        self.status = status


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    pass


class Throttled(ApiError):
    """The API server has not acted on the request, and says when to send it again."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(429, message)
        self.seconds = seconds


class TooLarge(ApiError):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(0, f"the API server's answer is larger than {max_bytes} bytes")


def _failure(status: int, body: bytes, retry_after: str = "") -> ApiError:
    try:
        message = str(orjson.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        message = f"the API server answered {status}: {body[:200].decode(errors='replace').strip()}"
    if status == 429 and retry_after.isdecimal():
        return Throttled(message, max(1, int(retry_after)))
    return {404: NotFound, 409: Conflict}.get(status, ApiError)(status, message)


def _unreachable(error: Exception, timeout: float) -> ApiError:
    return ApiError(0, f"cannot reach the API server: {str(error) or f'no answer within {timeout:g} s'}")


@contextlib.asynccontextmanager
async def connect(kubeconfig: str = "", context: str = "") -> AsyncIterator["Client"]:
    client = Client(await credentials.load(kubeconfig, context), kubeconfig)
    try:
        yield client
    finally:
        await client.close()


class Client:
    def __init__(self, found: Credentials, kubeconfig: str) -> None:
        self.url = str(found.configuration.host)
        self.namespace = found.namespace
        self._credentials = found
        self._transport = found.transport()
        self._kubeconfig = kubeconfig
        self._not_before: dict[tuple[str, str], float] = {}  # by method and path, from `Retry-After`

    async def close(self) -> None:
        await self._transport.close()

    async def get(self, path: str, query: Query | None = None) -> Json:
        return await self.request("GET", path, query=query)

    async def find(self, path: str) -> Json | None:
        try:
            return await self.get(path)
        except NotFound:
            return None

    async def create(self, path: str, body: Json) -> Json:
        return await self.request("POST", path, body)

    async def replace(self, path: str, body: Json) -> Json:
        return await self.request("PUT", path, body)

    async def patch(self, path: str, patch: Json | list[Json]) -> Json:
        """A list is a JSON patch; an object is a merge patch."""
        kind = "json" if isinstance(patch, list) else "merge"
        return await self.request("PATCH", path, patch, content_type=f"application/{kind}-patch+json")

    async def delete(
        self, path: str, *, uid: str = "", grace: int | None = None, dependents: str | None = None
    ) -> Json | None:
        """Gives None if the object is already gone, or is no longer the one with this `uid`."""
        options = {
            "preconditions": {"uid": uid} if uid else None,
            "gracePeriodSeconds": grace,
            "propagationPolicy": dependents,
        }
        with contextlib.suppress(NotFound, Conflict):
            deleted = await self.request("DELETE", path, options)
            # Now and then, a pod that goes at once comes back without a version.
            return deleted if "resourceVersion" in deleted.get("metadata", {}) else None
        return None

    async def pages(self, path: str, query: Query | None = None) -> AsyncIterator[Json]:
        """The API server prepares the next page while the caller reads this one."""
        query = dict(query or {})
        coming = asyncio.create_task(self._page(path, query, PAGE_SIZE))
        try:
            while True:
                body, limit = await coming
                page = _decode(body)
                if token := page["metadata"].get("continue"):
                    coming = asyncio.create_task(self._page(path, query | {"continue": token}, limit))
                del body
                yield page
                if not token:
                    return
        finally:
            coming.cancel()
            await asyncio.gather(coming, return_exceptions=True)

    async def _page(self, path: str, query: Query, limit: int) -> tuple[bytearray, int]:
        """The API server counts objects, not bytes. So a page that proves too large is dropped half read
        and asked for in smaller parts, and each page's size gives the length of the next."""
        while True:
            asked, most = {**query, "limit": str(limit)}, MAX_PAGE_BYTES if limit > 1 else MAX_OBJECT_BYTES
            try:
                body = await self._send("GET", path, query=asked, timeout=3 * TIMEOUT, max_bytes=most)
            except TooLarge:
                if limit == 1:
                    raise
                limit = max(1, limit // 10)
            else:
                half_full = limit * MAX_PAGE_BYTES // (2 * len(body) + 1)
                return body, max(1, min(half_full, 2 * limit, PAGE_SIZE))

    async def items(self, path: str, query: Query | None = None) -> list[Json]:
        return [item async for page in self.pages(path, query) for item in page["items"] or ()]

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
        timeout: float = TIMEOUT,
    ) -> Json:
        return _decode(await self._send(method, path, body, query, content_type, timeout))

    async def _send(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        content_type: str = "application/json",
        timeout: float = TIMEOUT,
        max_bytes: int = sys.maxsize,
    ) -> bytearray:
        """A 429's `Retry-After` is waited out, within the `timeout`."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                async with self.open(method, path, body, query, content_type, timeout) as response:
                    return await _read(response.content, max_bytes)
            except Throttled as error:
                if (timeout := deadline - time.monotonic() - error.seconds) <= 0:
                    raise
                await asyncio.sleep(error.seconds)

    @contextlib.asynccontextmanager
    async def watch(self, path: str, query: Query, seconds: int) -> AsyncIterator[AsyncIterator[Json]]:
        """Events until the server ends the watch. One that outlives `seconds` has gone silent, and fails."""
        query = {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        # TLS buffers stay as large as a connection's worst backlog, so the connection ends with the watch.
        async with self.open("GET", path, query=query, timeout=seconds + 5, reuse=False) as response:
            yield _events(response.content)

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        content_type: str = "application/json",
        timeout: float = TIMEOUT,
        reuse: bool = True,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response, still unread. A request that was told to wait is not sent early."""
        if (left := self._not_before.get((method, path), 0) - time.monotonic()) > 0:
            raise Throttled("the API server has too many requests, and has asked this one to wait", left)
        headers = {"Accept": "application/json", "Content-Type": content_type, **await self._identity()}
        headers["Accept-Encoding"] = "identity"  # to compress a list takes the server longer than to send it
        if not reuse:
            headers["Connection"] = "close"
        try:
            async with self._transport.pool_manager.request(
                method,
                self.url + path,
                params=query,
                data=None if body is None else orjson.dumps(body),
                headers=headers,
                proxy=self._transport.proxy,
                server_hostname=self._transport.server_hostname,
                timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=5),
                read_bufsize=1 << 18,
            ) as response:
                if response.status == 401:
                    await self._renew_credentials()
                if response.status >= 300:
                    raise _failure(
                        response.status, await response.read(), response.headers.get("Retry-After", "")
                    )
                yield response
        except Throttled as error:
            now = time.monotonic()
            self._not_before = {request: at for request, at in self._not_before.items() if at > now}
            self._not_before[method, path] = now + error.seconds
            raise
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _unreachable(error, timeout) from error

    async def websocket(self, path: str, query: Query, protocol: str) -> aiohttp.ClientWebSocketResponse:
        """The caller closes it."""
        try:
            async with asyncio.timeout(TIMEOUT):
                return await self._transport.pool_manager.ws_connect(
                    self.url + path,
                    params=query,
                    protocols=[protocol],
                    headers=await self._identity(),
                    proxy=self._transport.proxy,
                    server_hostname=self._transport.server_hostname,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                )
        except aiohttp.WSServerHandshakeError as error:  # which has lost the body
            raise _failure(error.status, b"no websocket was opened") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _unreachable(error, TIMEOUT) from error

    async def _identity(self) -> dict[str, str]:
        return {"User-Agent": "warmpool", **await self._credentials.headers()}

    async def _renew_credentials(self) -> None:
        """Reads the token again, or runs the exec plugin again, for the caller's next try."""
        with contextlib.suppress(UserError):
            renewed = await credentials.load(self._kubeconfig, self._credentials.context)
            if renewed.configuration.host == self.url:  # else they are another cluster's
                self._credentials = renewed


async def _read(stream: aiohttp.StreamReader, max_bytes: int) -> bytearray:
    body = bytearray()
    async for chunk in stream.iter_any():
        body += chunk
        if len(body) > max_bytes:
            raise TooLarge(max_bytes)
    return body


def _decode(body: bytes | bytearray) -> Json:
    try:
        return decoding.decode(body)
    except orjson.JSONDecodeError as error:
        raise ApiError(0, f"the API server's answer is not JSON: {error}") from None


async def _events(stream: aiohttp.StreamReader) -> AsyncIterator[Json]:
    pending = bytearray()
    async for chunk in stream.iter_any():
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for event in map(_decode, filter(None, lines)):
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("code", 0), event["object"].get("message", ""))
                yield event
        elif len(pending) > MAX_OBJECT_BYTES:
            raise ApiError(0, f"a watch event is larger than {MAX_OBJECT_BYTES} bytes")
