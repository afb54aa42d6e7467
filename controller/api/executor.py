"""The answers to each route, for a request that has passed the server's checks."""

import functools
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import orjson
from aiohttp import web

from controller.api import bodies
from controller.api.relay import Relay, caller
from controller.causes import FOR_FISSION
from controller.core.resolve import NotOurs
from controller.leader.term import Term
from controller.problem import Blocked
from controller.records import Key
from controller.telemetry.status import Status
from shared import logs, wire
from shared.errors import Refusal
from shared.wire import Fields
from shared.yielding import yielding

log = logs.Log(__name__)

_TEXT = {"Content-Type": "text/plain; charset=utf-8"}

Action = Callable[[web.Request, bytes], Awaitable[web.Response]]


class Executor:
    def __init__(self, relay: Relay, status: Status) -> None:
        self._relay = relay
        self._status = status
        self._dump: Path | None = None

    @property
    def leads(self) -> bool:
        return self._relay.leads

    async def get_service(self, request: web.Request, body: bytes) -> web.Response:
        return await self._address(request, body, Fields(wire.request(body)), fresh=False)

    async def ensure_capacity(self, request: web.Request, body: bytes) -> web.Response:
        """The router finds every pod busy with calls that we know nothing of, so only a new one will do."""
        return await self._address(request, body, Fields(wire.request(body)).child("function"), fresh=True)

    async def _address(
        self, request: web.Request, body: bytes, function: Fields, fresh: bool
    ) -> web.Response:
        call = bodies.call(function)
        call.fresh, call.caller = fresh, caller(request)

        async def answer(term: Term) -> web.Response:
            return web.Response(body=(await term.allocator.acquire(call)).encode(), headers=_TEXT)

        try:
            if why := bodies.foreign(function):
                raise NotOurs(call.key, why)
            return await self._relay.at_leader(request, body, answer, namespace=call.key.namespace)
        except Blocked as refusal:
            if not (self._relay.forwards and refusal.problem.cause in FOR_FISSION):
                raise
        return await self._relay.to_fission(request, body)

    async def untap(self, request: web.Request, body: bytes) -> web.Response:
        """Never fails once it is understood: the router would repeat it, and end another caller's lease."""
        lease = bodies.lease(Fields(wire.request(body)))
        if lease is None:
            raise Refusal(400, "FnExecutorType must be poolmgr: no other type has leases")

        async def answer(term: Term) -> web.Response:
            if not term.allocator.release(*lease, caller(request)) and self._relay.forwards:
                await self._relay.to_fission(request, body)
            return web.Response()

        try:
            return await self._relay.at_leader(
                request, body, answer, namespace=lease[0].key.namespace, repeatable=False
            )
        except Refusal as refusal:
            if refusal.status not in (429, 502, 503):
                raise
        return web.Response()

    async def tap(self, request: web.Request, body: bytes) -> web.Response:
        records = [(record.raw, bodies.lease(record)) async for record in yielding(bodies.taps(body))]

        async def answer(term: Term) -> web.Response:
            others = [
                raw
                async for raw, lease in yielding(records)
                if not (lease and term.allocator.tap(*lease, caller(request)))
            ]
            if not others:
                return web.Response()
            if self._relay.forwards:
                return await self._relay.to_fission(request, orjson.dumps(others), changed=True)
            raise Refusal(404, f"{len(others)} of {len(records)} addresses are unknown")

        return await self._relay.at_leader(request, body, answer)

    async def ignore(self, request: web.Request, body: bytes) -> web.Response:
        return web.Response()

    def at_leader(self, report: Callable[[web.Request, Term], Awaitable[web.Response]]) -> Action:
        """For the routes below, which have nothing to do anywhere else."""
        return lambda request, body: self._relay.at_leader(request, body, functools.partial(report, request))

    async def status(self, request: web.Request, term: Term) -> web.Response:
        namespace, name = request.query.get("namespace", ""), request.query.get("function", "")
        report = await self._status.report(term.state, namespace, name)
        return web.Response(body=orjson.dumps(report), content_type="application/json")

    async def verdict(self, request: web.Request, term: Term) -> web.Response:
        namespace, name = request.query.get("namespace", ""), request.query.get("function", "")
        verdict = await term.verdicts.ask(Key(namespace, name))
        return web.Response(body=orjson.dumps(verdict), content_type="application/json")

    async def eviction(self, request: web.Request, term: Term) -> web.Response:
        """The body says why the pod must stay for now, and is empty if it may go."""
        namespace, name, uid = (request.query.get(field, "") for field in ("namespace", "name", "uid"))
        return web.Response(text=term.eviction_asked(Key(namespace, name), uid))

    async def probe(self, request: web.Request, term: Term) -> web.Response:
        """Goes the way of a cold start, to the leader and on to the pools, and loads nothing."""
        return web.Response(body=orjson.dumps(await term.probe()), content_type="application/json")

    async def debug_info(self, request: web.Request, term: Term) -> web.Response:
        """As in Fission, the dump goes to a file of the leader's. Only the latest is kept."""
        dump = orjson.dumps(await self._status.report(term.state), option=orjson.OPT_INDENT_2)
        prefix = f"fission-dump-{time.time():.0f}-"
        try:
            with tempfile.NamedTemporaryFile(prefix=prefix, suffix=".txt", delete=False) as file:
                file.write(dump)
        except OSError as error:
            raise Refusal(500, f"cannot write the dump: {error.strerror}") from None
        if self._dump:
            self._dump.unlink(missing_ok=True)
        self._dump = Path(file.name)
        log.info("dumped the cache", file=file.name)
        return web.Response()
