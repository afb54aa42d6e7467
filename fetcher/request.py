"""One HTTP request and its answer, on a connection of their own.

`http.server` would add a megabyte to every pod, and leaves bodies and departed callers to its user anyway.
"""

import contextlib
import http.client
import re
import select
import socket
import time

from fetcher import client
from fetcher.scope import Scope
from fetcher.threads import Task
from shared import logs
from shared.errors import Refusal
from shared.wire import Malformed

log = logs.Log(__name__)

MAX_BODY = 4 * 1024 * 1024  # a literal is part of a Package, and the API server takes 3 MiB an object
MAX_LINE = 8192
TEXT = "text/plain; charset=utf-8"
READ_TIMEOUT = 30
LINGER = 2  # seconds for a refused caller to finish sending, or it would see a reset and not our answer


class Request:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._stream = connection.makefile("rb")
        self._deadline = time.monotonic() + READ_TIMEOUT
        self._answered = False
        self._watcher: Task | None = None
        self.remote: str = connection.getpeername()[0]
        self.local: str = connection.getsockname()[0]
        self.method = self.target = ""
        self.headers: dict[str, str] = {}  # by names in lower case

    def read_head(self) -> None:
        try:
            line = re.fullmatch(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r?\n", self._stream.readline(MAX_LINE))
            if not line:
                raise Refusal(400, "the request is not HTTP/1")
            self.method, self.target = (part.decode(errors="surrogateescape") for part in line.groups())
            self.headers = {k.lower(): v for k, v in http.client.parse_headers(self._stream).items()}
        except http.client.HTTPException:
            raise Refusal(400, "the request's headers are too large") from None
        except OSError:
            raise Refusal(408, "the request did not arrive") from None

    def read_body(self) -> bytes:
        """A declared excess is refused unread."""
        try:
            if self.headers.get("expect", "").lower() == "100-continue":
                self._connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            if self.headers.get("transfer-encoding", "").lower() != "chunked":
                return self._read(int(self.headers.get("content-length", "0")), MAX_BODY)
            body = bytearray()
            while size := int(self._stream.readline(MAX_LINE).partition(b";")[0], 16):
                body += self._read(size, MAX_BODY - len(body))
                self._stream.readline(MAX_LINE)
            self._stream.readline(MAX_LINE)
            return bytes(body)
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive within {READ_TIMEOUT} s") from None
        except (ValueError, ConnectionError):
            raise Refusal(400, "the body is not as long as it is declared") from None

    def scope(self, seconds: float) -> Scope:
        """One that is cancelled after that time, or when the caller leaves."""
        scope, poll = Scope(seconds), select.poll()
        poll.register(self._connection, select.POLLRDHUP)

        def watch() -> None:
            while not poll.poll(1000 * min(scope.remaining, 86400)):  # `poll` cannot count to 25 days
                if not scope.remaining:
                    return scope.expire()
            return scope.cancel(Refusal(408, "the caller left"))

        self._watcher = Task(watch)
        return scope

    def answer(self, status: int, body: bytes = b"") -> None:
        """Only the first counts. A caller that has left is no error."""
        if self._answered:
            return
        self._answered = True
        kind = "application/json" if status == 200 and body else TEXT
        with contextlib.suppress(OSError):
            self._connection.sendall(head(status, len(body), kind) + (b"" if self.method == "HEAD" else body))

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
        self._stream.close()

    def _read(self, size: int, room: int) -> bytes:
        if size > room:
            raise Refusal(413, f"the body is larger than the limit of {MAX_BODY} bytes")
        data = bytearray()
        while len(data) != size:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            if size < 0 or not (piece := self._stream.read1(size - len(data))):
                raise ValueError
            data += piece
        return bytes(data)


def head(status: int, length: int, kind: str = TEXT, more: str = "") -> bytes:
    """Of an answer. `more` is whole lines."""
    return (
        f"HTTP/1.1 {status} {http.client.responses.get(status, '')}\r\n"
        f"Content-Type: {kind}\r\nContent-Length: {length}\r\n{more}"
        "X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n"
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
