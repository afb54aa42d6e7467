"""The fetcher's routes, and who may call each."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterator

from fetcher.cluster import Cluster
from fetcher.loader import Loader
from fetcher.request import Request, refusal_for
from fetcher.runtime import Runtime
from fetcher.settings import Settings
from fetcher.websockets import Reporter
from shared import labels, logs, protocol, signing, tracing
from shared.errors import Refusal

log = logs.Log(__name__)

PROBE_PERIOD = 1.0  # a probe waits this long for the runtime, so the pod is ready without a next one
EVENT_WAIT = 2

# The orders that have a span, and their lines in the log
_NOTED = {
    protocol.Load.ROUTE: ("loaded a function", "did not load a function"),
    protocol.Stage.ROUTE: ("staged an archive", "did not stage an archive"),
}


class Server:
    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        cluster = Cluster(settings)
        self._settings = settings
        self._stop = stop
        self._keys = [key for key in (settings.fetcher_key, settings.fetcher_key_old) if key]
        self._runtime = Runtime(settings)
        self._loader = Loader(settings, cluster, self._runtime)
        self._reporter = Reporter(settings, cluster)
        # A handler gets the request, and the groups of its path.
        routes: dict[str, tuple[str, Callable[..., None]]] = {
            f"({'|'.join(protocol.ORDERS)})": ("POST", self._order),
            "/healthz": ("GET HEAD", lambda _: None),
            "/readiness-healthz": ("GET HEAD", self._ready),
            labels.PRESTOP_PATH + "/([0-9]{1,10})": ("GET HEAD", self._prestop),
            "/wsevent/(start|end)": ("GET", self._websocket),
        }
        self._routes = {re.compile(path): route for path, route in routes.items()}

    def handle(self, request: Request) -> None:
        for pattern, (methods, handler) in self._routes.items():
            if found := pattern.fullmatch(request.target.partition("?")[0]):
                if request.method not in methods.split():
                    raise Refusal(405, f"this route takes {methods}")
                return handler(request, *found.groups())
        raise Refusal(404, "there is no such route")

    def _order(self, request: Request, route: str) -> None:
        body = self._signed_body(request)
        with contextlib.ExitStack() as noted:
            if route in _NOTED:
                noted.enter_context(tracing.span(f"fetcher{route}", request.headers))
                noted.enter_context(_logged(*_NOTED[route]))
            order = protocol.ORDERS[route].read(body)
            del body  # many may wait their turn
            reply = self._loader.obey(order, request.scope, request.local)
            request.answer(200, reply.write() if reply else b"")  # before the line of the log is written

    def _ready(self, request: Request) -> None:
        if not request.wait(self._runtime.started, PROBE_PERIOD):
            raise Refusal(503, "the runtime's port is not open yet")

    def _prestop(self, request: Request, seconds: str) -> None:
        """Keeps both containers running while a function may be at work, less a moment to exit in."""
        if self._loader.used:
            grace = int(seconds)
            request.wait(self._stop.is_set, grace - min(2, grace / 10))

    def _websocket(self, request: Request, kind: str) -> None:
        if not from_own_pod(request.remote, request.local):
            self._signed_body(request)
        writing = self._reporter.report(kind)
        if request.wait(writing.done.is_set, EVENT_WAIT):
            writing.join()

    def _signed_body(self, request: Request) -> bytes:
        body = request.read_body()
        headers = {
            name: request.headers.get(name.lower(), "") for name in (signing.TIMESTAMP, signing.SIGNATURE)
        }
        if self._settings.fetcher_key and not signing.verify(
            self._keys, request.method, request.target, body, headers, time.time()
        ):
            raise Refusal(401, "")
        return body


@contextlib.contextmanager
def _logged(success: str, failure: str) -> Iterator[None]:
    started = time.perf_counter()
    try:
        yield
    except Exception as error:
        refusal = refusal_for(error)
        log.warning(failure, cause=str(refusal).encode(errors="replace").decode())
        raise refusal from None
    log.info(success, seconds=round(time.perf_counter() - started, 4))


def from_own_pod(remote: str | None, local: str | None) -> bool:
    """Not all of loopback: an Istio sidecar delivers outside calls from 127.0.0.6 or ::6."""
    return remote is not None and remote in ("127.0.0.1", "::1", local)
