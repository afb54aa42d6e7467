"""Passes requests on: from a standby to the leader, and from either to Fission's own executor."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

from controller.core.function.places import Places
from controller.keyring import Keyring
from controller.leader.function.allocator import Deposed
from controller.leader.leadership import Leadership
from controller.leader.term import Term
from controller.settings import Settings
from shared import connections, signing
from shared.errors import Refusal

RELAYED, FORWARDED = "X-Warmpool-Relayed", "X-Warmpool-Forwarded"
NOT_LEADER = 421  # to a standby that was mistaken
PEERS = "warmpool-peers"  # the chart's headless Service
SIDECAR_ADDRESSES = ("127.0.0.6", "::6")  # from which Istio's sidecar delivers outside calls
# They tell about every team, and change nothing, except that a verdict may take a trial load.
REPORTS = ("/v2/status", "/v2/verdict", "/v2/probe", "/metrics")
EVICTION = "/v2/eviction"
RETRY_EVERY = 0.1
PATIENCE_WHEN_STOPPING = 2.0

_TIMEOUT = aiohttp.ClientTimeout(total=3600, connect=3)  # the caller's leaving ends it sooner
_NOT_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_HOP_BY_HOP = {
    "host",
    "connection",
    "keep-alive",
    "content-length",
    "transfer-encoding",
    "te",
    "upgrade",
    "expect",
}

# Every error of ours and of Fission's has this header, and those that a sidecar makes up do not.
_FROM_EXECUTOR = "X-Content-Type-Options"
_KEPT = ("Content-Type", "Retry-After", _FROM_EXECUTOR)

Answer = Callable[[Term], Awaitable[web.Response]]


def caller(request: web.Request) -> str:
    """What tells one router from another: its address or, behind a sidecar, its certificate's digest."""
    if relayed := request.headers.get(RELAYED):
        return relayed[:64]
    if request.remote in SIDECAR_ADDRESSES:
        hops = request.headers.get("X-Forwarded-Client-Cert", "")
        if digests := re.findall(r"\bHash=([0-9a-f]{64})", hops):
            return str(digests[-1])
    return request.remote or ""


def needs_no_signature(request: web.Request) -> bool:
    """An eviction, or a report that came by a port-forward, which the API server has authorized.

    A sidecar may deliver from the same addresses, but says that it passed the request on, as a standby does.
    """
    return request.path == EVICTION or (
        request.remote in ("127.0.0.1", "::1")
        and request.path in REPORTS
        and not any(name in request.headers for name in (RELAYED, "X-Forwarded-Proto", "X-Forwarded-For"))
    )


@dataclass
class Relay:
    _settings: Settings
    _leadership: Leadership
    _keyring: Keyring
    _session: aiohttp.ClientSession
    _stop: asyncio.Event

    def __post_init__(self) -> None:
        self.forwards = bool(self._settings.forward_url)
        self._places = Places(lambda: connections.waiting_places(self._settings.max_waiting))
        self._turn_to_try = asyncio.Lock()
        self._answered_at = 0.0  # when the leader last did

    async def at_leader(
        self,
        request: web.Request,
        body: bytes,
        answer: Answer,
        *,
        namespace: str = "",
        repeatable: bool = True,
    ) -> web.Response:
        """Has whichever controller leads `answer` it. Waiting out a failover beats a router's retries.

        One that is not `repeatable` gets a 502 where a leader may have acted on it without replying.
        """
        if term := self._leadership.term:
            try:
                return await answer(term)
            except Deposed:
                pass
        return await self._seek_leader(request, body, answer, namespace, repeatable)

    async def _seek_leader(
        self, request: web.Request, body: bytes, answer: Answer, namespace: str, repeatable: bool
    ) -> web.Response:
        leadership, since, why = self._leadership, None, "no controller leads just now"
        # A sidecar routes by this name. For a bare address it sends plain text, which strict mTLS refuses.
        host = f"{PEERS}.{self._settings.namespace}:{self._settings.port}"
        while since is None or time.monotonic() < since + self._patience:
            if (term := leadership.term) and not term.allocator.closing:
                with contextlib.suppress(Deposed):
                    return await answer(term)
            if RELAYED in request.headers and (self._stop.is_set() or not leadership.election.term):
                raise Refusal(NOT_LEADER, "this controller does not lead")
            unanswered = False  # sent, so that a leader may have acted on it
            async with leadership.until_change():  # a frozen leader would never answer
                if (address := leadership.leader_address) and not leadership.election.term:
                    try:
                        headers = {"Host": host, RELAYED: caller(request)}
                        if needs_no_signature(request):  # it will not be local at the leader
                            headers |= self._signature(request, body)
                        unanswered = True
                        response = await self._send(f"http://{address}", request, body, headers)
                        unanswered = False
                        if response.status != NOT_LEADER:
                            self._answered_at = time.monotonic()
                            return response
                    except aiohttp.ClientError as error:
                        why = f"the leader at {address} does not answer: {error}"
                        unanswered = not isinstance(error, _NOT_SENT)
                        if unanswered and not repeatable:
                            raise Refusal(502, why) from None
                if since is None and not term:  # our own handing over has its own bounds
                    since = time.monotonic()
                with self._places.take(namespace):
                    await self._wait_to_try_again(since)
            if unanswered and not repeatable:
                raise Refusal(502, "the leader changed before it answered")
        raise Refusal(503, why, retry_after=1)

    @property
    def leads(self) -> bool:
        return self._leadership.term is not None

    @property
    def _patience(self) -> float:
        return PATIENCE_WHEN_STOPPING if self._stop.is_set() else self._settings.lease_duration + 5

    async def _wait_to_try_again(self, since: float | None) -> None:
        """The held calls take turns to try the leader. All go ahead once it has answered one, or we stop."""
        began, was_stopping = time.monotonic(), self._stop.is_set()
        left = None if since is None else since + self._patience - began
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(left), self._turn_to_try:
                if self._answered_at <= began and self._stop.is_set() == was_stopping:
                    await asyncio.sleep(RETRY_EVERY)

    async def to_fission(self, request: web.Request, body: bytes, *, changed: bool = False) -> web.Response:
        """An unchanged body keeps its signature."""
        if FORWARDED in request.headers:
            raise Refusal(508, "--forward-url leads back to warmpool")
        headers = {FORWARDED: "1"} | (self._signature(request, body) if changed else {})
        try:
            return await self._send(self._settings.forward_url.rstrip("/"), request, body, headers)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Refusal(502, f"Fission's executor does not answer: {error}") from None

    def _signature(self, request: web.Request, body: bytes) -> dict[str, str]:
        keys = self._keyring.executor_keys
        return signing.sign(keys[0], request.method, request.raw_path, body, time.time()) if keys else {}

    async def _send(
        self, base: str, request: web.Request, body: bytes, extra: Mapping[str, str]
    ) -> web.Response:
        """Raises ClientError if nobody answers, also where a sidecar turns that into a status."""
        headers = request.headers.copy()
        for name in _HOP_BY_HOP:
            headers.popall(name, None)
        headers.update(extra)
        url = URL(base + request.rel_url.raw_path_qs, encoded=True)
        async with self._session.request(
            request.method, url, data=body or None, headers=headers, timeout=_TIMEOUT, allow_redirects=False
        ) as reply:
            content = await reply.read()
            if reply.status in (502, 503, 504) and _FROM_EXECUTOR not in reply.headers:
                text = content[:200].decode(errors="replace")
                raise aiohttp.ClientError(f"a proxy of the mesh gives status {reply.status} {text}".strip())
            kept = {name: reply.headers[name] for name in _KEPT if name in reply.headers}
            return web.Response(status=reply.status, body=content, headers=kept)
