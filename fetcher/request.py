"""One HTTP request and its answer, on a connection of their own."""

import contextlib
import http.client
import select
import socket
import time
from collections.abc import Callable

import h11

from fetcher import client
from fetcher.scope import Scope
from fetcher.threads import Task
from shared import logs
from shared.errors import Refusal
from shared.wire import Malformed

log = logs.Log(__name__)

MAX_HEAD = 32 * 1024
MAX_BODY = 4 * 1024 * 1024  # a literal is part of a Package, and the API server takes 3 MiB an object
READ_TIMEOUT = 30
LINGER = 2  # seconds for a refused caller to finish sending, or it would see a reset and not our answer
ASK_EVERY = 0.02


class Request:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._http = h11.Connection(h11.SERVER, MAX_HEAD)
        self._deadline = time.monotonic() + READ_TIMEOUT
        self._answered = False
        self._watcher: Task | None = None
        self._departure = select.poll()
        self._departure.register(connection, select.POLLRDHUP)
        self.remote: str = connection.getpeername()[0]
        self.local: str = connection.getsockname()[0]
        self.method = self.target = ""
        self.headers: dict[str, str] = {}  # by names in lower case

    def read_head(self) -> None:
        if not isinstance(head := self._next(), h11.Request):
            raise Refusal(400, "no request arrived")
        self.method, self.target = head.method.decode(), head.target.decode()
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}

    def read_body(self) -> bytes:
        """A declared excess is refused unread."""
        body, declared = bytearray(), int(self.headers.get("content-length", 0))
        while max(declared, len(body)) <= MAX_BODY:
            if not isinstance(piece := self._next(), h11.Data):
                return bytes(body)
            body += piece.data
        raise Refusal(413, f"the body is larger than the limit of {MAX_BODY} bytes")

    def wait(self, until: Callable[[], bool], seconds: float) -> bool:
        """False if that time passes first. It lasts no longer than its caller."""
        deadline = time.monotonic() + seconds
        while not (done := until()) and time.monotonic() < deadline:
            if self._departure.poll(1000 * ASK_EVERY):
                raise Refusal(408, "the caller left, or a later one needed its place")
        return done

    def scope(self, seconds: float) -> Scope:
        """One that is cancelled after that time, or when the caller leaves."""
        scope = Scope(seconds)

        def watch() -> None:
            while not self._departure.poll(1000 * min(scope.remaining, 86400)):  # it cannot count 25 days
                if not scope.remaining:
                    return scope.expire()
            return scope.cancel(Refusal(408, "the caller left"))

        self._watcher = Task(watch)
        return scope

    def answer(self, status: int, body: bytes = b"") -> None:
        """Only the first counts. A caller that has left is no error."""
        if not self._answered:
            self._answered = True
            with contextlib.suppress(OSError):
                self._connection.sendall(head(status, body) + (b"" if self.method == "HEAD" else body))

    def linger(self) -> None:
        deadline = time.monotonic() + LINGER
        self._connection.settimeout(LINGER)
        self._connection.shutdown(socket.SHUT_WR)
        while self._connection.recv(65536) and time.monotonic() < deadline:
            pass

    def close(self) -> None:
        client.hang_up(self._connection)
        if self._watcher:
            self._watcher.join()

    def _next(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                if self._http.they_are_waiting_for_100_continue:
                    go_on = h11.InformationalResponse(status_code=100, reason="Continue", headers=[])
                    self._connection.sendall(self._http.send(go_on))
                if time.monotonic() > self._deadline:
                    raise TimeoutError
                self._http.receive_data(self._connection.recv(65536))
        except h11.RemoteProtocolError:  # whose text may quote a header
            raise Refusal(400, "the request is not valid HTTP/1, or is cut short") from None
        except (TimeoutError, ConnectionError):
            raise Refusal(408, f"the request did not arrive within {READ_TIMEOUT} s") from None
        return event


def head(status: int, body: bytes) -> bytes:
    """Of the answer with that body, which is JSON if all went well."""
    kind = "application/json" if status == 200 and body else "text/plain; charset=utf-8"
    return (
        f"HTTP/1.1 {status} {http.client.responses.get(status, '')}\r\n"
        f"Content-Type: {kind}\r\nContent-Length: {len(body)}\r\nX-Content-Type-Options: nosniff\r\n"
        + "Retry-After: 1\r\n" * (status == 503)
        + "Connection: close\r\n\r\n"
    ).encode()


def refusal_for(error: Exception) -> Refusal:
    """Says whose fault it was. Peers' faults arrive as refusals, so an OSError is this pod's own."""
    match error:
        case Refusal():
            return error
        case Malformed():
            return Refusal(400, str(error))
        case OSError():
            return Refusal(507, f"the fetcher cannot work in this pod: {error.strerror}")
        case MemoryError():
            return Refusal(507, "the fetcher is out of memory")
    log.exception("a request failed")
    return Refusal(500, "the fetcher failed; see its log")
