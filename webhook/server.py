"""The webhook's routes and metrics."""

import time
from collections.abc import Callable

import prometheus_client as prometheus
from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from shared import serving
from shared.errors import Refusal
from shared.wire import Malformed
from webhook.evictions import Evictions
from webhook.review import Review, Reviewer

MAX_BODY = 7 * 1024 * 1024  # the API server takes 3 MiB an object, and a review can hold two

RESULTS = ("patched", "unchanged", "denied", "ignored", "invalid")
BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1)


class Server:
    def __init__(self, reviewer: Reviewer, evictions: Evictions, expiry: Callable[[], float]) -> None:
        self.stopping = False
        self._reviewer = reviewer
        self._evictions = evictions
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        admissions = prometheus.Counter(
            "warmpool_admissions_total", "Admission reviews answered", ["result"], registry=registry
        )
        self._admissions = {result: admissions.labels(result) for result in RESULTS}
        self._duration = prometheus.Histogram(
            "warmpool_admission_duration_seconds",
            "Time to answer a review",
            buckets=BUCKETS,
            registry=registry,
        )
        prometheus.Gauge(
            "warmpool_webhook_certificate_expiry_timestamp_seconds",
            "When the certificate in use expires",
            registry=registry,
        ).set_function(expiry)

    def admission_app(self) -> web.Application:
        app = self.metrics_app()
        app.router.add_post("/mutate", self._mutate)
        app.router.add_post("/evict", self._evict)
        return app

    def metrics_app(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY)
        app.router.add_get("/metrics", make_aiohttp_handler(self._registry))
        app.router.add_get("/healthz", serving.ok)
        app.router.add_get("/readyz", self._ready)
        return app

    async def _mutate(self, request: web.Request) -> web.Response:
        started = time.perf_counter()
        try:
            result, reply = self._reviewer.answer(await serving.read_body(request))
            response = web.Response(body=reply, content_type="application/json")
        except (Refusal, Malformed) as error:
            result, response = "invalid", serving.refusal_response(error)
        self._admissions[result].inc()
        self._duration.observe(time.perf_counter() - started)
        response.force_close()  # a kept connection to a replica that has gone silent would stall a refill
        return response

    async def _evict(self, request: web.Request) -> web.Response:
        try:
            review = Review(await serving.read_body(request))
            reply = review.reply(await self._evictions.response(review.request))
            response = web.Response(body=reply, content_type="application/json")
        except (Refusal, Malformed) as error:
            response = serving.refusal_response(error)
        response.force_close()
        return response

    async def _ready(self, request: web.Request) -> web.Response:
        return web.Response(status=503 if self.stopping else 200)
