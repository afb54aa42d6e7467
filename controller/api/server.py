"""The routes, and what every request passes through: readiness, size, signature, trace and metrics."""

import functools
import time

from aiohttp import web
from aiohttp.typedefs import Handler

from controller.api.executor import Action, Executor
from controller.api.relay import EVICTION, NOT_LEADER, RELAYED, needs_no_signature
from controller.keyring import Keyring
from controller.telemetry.metrics import Metrics
from shared import serving, signing, tracing
from shared.errors import Refusal
from shared.wire import Malformed

MAX_BODY = 4 * 1024 * 1024  # the API server takes 3 MiB an object; this is also about 15,000 taps
CALLER_LEFT = 499
SHED_EVERY = 0.5  # seconds
AFTER_CALLS = ("/v2/unTapService", "/v2/tapServices")


class Server:
    def __init__(self, executor: Executor, keyring: Keyring, metrics: Metrics) -> None:
        self.synced = False
        self.stopping = False
        self._executor = executor
        self._keyring = keyring
        self._metrics = metrics
        self._shed_at = 0.0
        self._eviction = self._guarded(executor.at_leader(executor.eviction), EVICTION, "POST")

    def app(self) -> web.Application:
        app, executor = self._bare_app(self._signed_metrics), self._executor
        for method, path, action in (
            ("POST", "/v2/getServiceForFunction", executor.get_service),
            ("POST", "/v2/ensureCapacity", executor.ensure_capacity),
            ("POST", "/v2/unTapService", executor.untap),
            ("POST", "/v2/tapServices", executor.tap),
            ("POST", "/v2/tapService", executor.ignore),
            ("GET", "/v2/debugInfo", executor.at_leader(executor.debug_info)),
            ("GET", "/v2/status", executor.at_leader(executor.status)),
            ("POST", "/v2/verdict", executor.at_leader(executor.verdict)),
            ("POST", "/v2/probe", executor.at_leader(executor.probe)),
        ):
            app.router.add_route(method, path, self._guarded(action, path, method))
        app.router.add_post(EVICTION, self._eviction)
        app.router.add_get("/readyz", self._ready)
        return app

    def metrics_app(self) -> web.Application:
        """For a port of its own, since Prometheus cannot sign. A NetworkPolicy says who reaches it."""
        return self._bare_app(self._metrics.scrape)

    def eviction_app(self) -> web.Application:
        """For the webhook, which has no key. Anyone can send that a review, so a key would prove nothing."""
        app = web.Application()
        app.router.add_post(EVICTION, self._eviction)
        return app

    def _bare_app(self, metrics: Handler) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY)
        app.router.add_get("/metrics", metrics)
        app.router.add_get("/healthz", serving.ok)  # if a task dies, so does the process
        return app

    async def _signed_metrics(self, request: web.Request) -> web.Response:
        if self._authentic(request, b""):
            return await self._metrics.scrape(request)
        return web.Response(status=401)

    async def _ready(self, request: web.Request) -> web.Response:
        if self.synced and not self.stopping:
            return web.Response()
        return web.Response(status=503, text="stopping\n" if self.stopping else "the caches are not synced\n")

    def _guarded(self, action: Action, path: str, method: str) -> Handler:
        metrics = self._metrics
        seconds = metrics.request_seconds.labels(path, method)
        answered = functools.cache(functools.partial(metrics.requests.labels, path, method))
        in_flight = 0
        metrics.in_flight.labels(path, method).set_function(lambda: in_flight)

        async def handle(request: web.Request) -> web.Response:
            nonlocal in_flight
            began, status = time.perf_counter(), CALLER_LEFT
            in_flight += 1
            try:
                try:
                    if not self.synced:
                        # The Lease may still name this address, if a leader here has just been restarted.
                        code = NOT_LEADER if RELAYED in request.headers else 503
                        raise Refusal(code, "the caches are not synced", retry_after=1)
                    body = await serving.read_body(request)
                    if not self._authentic(request, body):
                        response = web.Response(status=401)
                    else:
                        with tracing.span(request.path, request.headers):
                            response = await action(request, body)
                except (Refusal, Malformed) as error:
                    response = serving.refusal_response(error)
                if self._sheds_connection(path, began):
                    response.force_close()
                status = response.status
                return response
            finally:
                in_flight -= 1
                seconds.observe(time.perf_counter() - began)
                answered(status).inc()

        return handle

    def _sheds_connection(self, path: str, now: float) -> bool:
        """So that a router's next call finds the leader, and it keeps few idle connections: if this node goes
        silent, each of those costs a call. The leader does it only where no caller waits for the reply."""
        if due := path in AFTER_CALLS and now >= self._shed_at + SHED_EVERY:
            self._shed_at = now
        return due or self.stopping or not self._executor.leads

    def _authentic(self, request: web.Request, body: bytes) -> bool:
        keys = self._keyring.executor_keys
        signed = signing.verify(keys, request.method, request.raw_path, body, request.headers, time.time())
        return signed or needs_no_signature(request) or (not keys and self._keyring.ready.is_set())
