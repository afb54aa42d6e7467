"""Answers the review of an eviction, by asking the leader whether that pod's functions have moved."""

import asyncio
import contextlib

import aiohttp

from shared import logs
from shared.wire import Fields, Json

log = logs.Log(__name__)

PATIENCE = 12.0  # seconds: enough for a failover, and less than the API server's
RETRY_AFTER = 0.1
_TIMEOUT = aiohttp.ClientTimeout(connect=1)  # a replica may be on a silent node
_ALLOWED = {"allowed": True}


class Evictions:
    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        self._url = url and f"{url.rstrip('/')}/v2/eviction"
        self._session = session

    async def response(self, request: Fields) -> Json:
        """A dry run starts no move, so it is told what the real request will be in the end."""
        options = request.child("object").child("deleteOptions")
        if request.get("dryRun", False) or options.raw.get("dryRun") or not self._url:
            return _ALLOWED
        pod = {name: request.get(name, "") for name in ("namespace", "name")}
        try:
            async with asyncio.timeout(PATIENCE):
                why = await self._ask(pod | {"uid": options.child("preconditions").get("uid", "")})
        except TimeoutError:
            log.warning("let a pod be evicted, since no leader answers", **pod)
            return _ALLOWED | {
                "warnings": ["warmpool's controller does not answer, so callers may feel this"]
            }
        message = f"warmpool is moving this pod's work, and {why}"
        status = {"code": 429, "reason": "TooManyRequests", "message": message}
        return {"allowed": False, "status": status} if why else _ALLOWED

    async def _ask(self, pod: dict[str, str]) -> str:
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                async with self._session.post(self._url, params=pod, timeout=_TIMEOUT) as reply:
                    if reply.status in (200, 404):  # the second from a leader that holds drains otherwise
                        return await reply.text() if reply.status == 200 else ""
            await asyncio.sleep(RETRY_AFTER)
