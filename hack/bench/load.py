"""The load generator: ready-made requests on raw kept connections, each with one request under way.

It runs in a process of its own, so that nothing else of the benchmark can delay it.
"""

import asyncio
import contextlib
import itertools
import multiprocessing
import random
import re
import select
import socket
import ssl
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlsplit

import orjson

from hack.bench import usage
from shared import signing
from shared.errors import UserError
from shared.wire import Json

TIMEOUT = 60
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)

Script = Generator[bytes, bytes, None]  # yields requests, and is sent the body of each reply


class Connection:
    def __init__(self, urls: Sequence[str]) -> None:
        """Each time, it connects to any of them, as through a Service."""
        self._urls = list(map(urlsplit, urls))
        self._tls = ssl.create_default_context() if self._urls[0].scheme == "https" else None
        self.host = self._urls[0].netloc
        self.sent = 0.0
        self._connect()

    def _connect(self) -> None:
        url = random.choice(self._urls)
        port = url.port or (443 if self._tls else 80)
        self.socket = socket.create_connection((url.hostname, port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            self.socket = self._tls.wrap_socket(self.socket, server_hostname=url.hostname)

    def post(self, path: str, body: bytes, key: bytes = b"") -> bytes:
        """Builds a request. Its signature lasts a minute."""
        headers = {"Host": self.host, "Content-Type": "application/json", "Content-Length": str(len(body))}
        headers |= signing.sign(key, "POST", path, body, time.time()) if key else {}
        lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        return "\r\n".join(lines).encode() + body

    def send(self, request: bytes) -> None:
        self.sent = time.perf_counter()
        self.socket.sendall(request)

    def receive(self) -> bytes:
        """The body of a reply, which must be a 200. If the server closes, `socket` is then a new one."""
        data = b""
        while chunk := self.socket.recv(65536):
            data += chunk
            head, found, body = data.partition(b"\r\n\r\n")
            if found and len(body) >= int(length[1] if (length := _LENGTH.search(head)) else 0):
                if head[9:12] != b"200":
                    raise UserError(f"{self.host} answered {head[9:12].decode()}: {body[:200]!r}")
                if b"\r\nConnection: close" in head:
                    self.socket.close()
                    self._connect()
                return body
        raise UserError(f"{self.host} closed the connection")

    def ask(self, request: bytes) -> bytes:
        self.send(request)
        return self.receive()


@dataclass(frozen=True)
class Leases:
    """A router's warm path: a get and its untap, for each Function in turn."""

    functions: Sequence[Json]
    secret: str

    def scripts(self, connection: Connection, count: int) -> list[Script]:
        """One for each of `count` connections. `connection` is for building and trying requests."""
        key = signing.derive(self.secret.encode(), "executor") if self.secret else b""
        gets = [connection.post("/v2/getServiceForFunction", orjson.dumps(f), key) for f in self.functions]
        untaps: dict[tuple[int, bytes], bytes] = {}

        def untap(index: int, address: bytes) -> bytes:
            if (index, address) not in untaps:
                metadata = self.functions[index]["metadata"]
                record = {"FnMetadata": metadata, "FnExecutorType": "poolmgr", "ServiceURL": address.decode()}
                untaps[index, address] = connection.post("/v2/unTapService", orjson.dumps(record), key)
            return untaps[index, address]

        for index, get in enumerate(gets):
            connection.ask(untap(index, connection.ask(get)))
        turns = itertools.cycle(enumerate(gets))

        def script() -> Script:
            for index, get in turns:
                yield untap(index, (yield get))

        return [script() for _ in range(count)]


@dataclass(frozen=True)
class Job:
    url: str
    traffic: Leases
    pid: int = 0  # of the server, if its CPU use can be read
    connections: int = 16
    pause: float = 0  # between a reply and the next request
    replicas: Sequence[str] = ()  # more URLs, of the same Service


@dataclass(frozen=True)
class Run:
    rate: float  # requests per second
    latencies: list[float]
    own_share: float  # of one core
    server_share: float


async def run(job: Job, seconds: float) -> Run:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        return await asyncio.wrap_future(apart.submit(_run, job, seconds))


def _run(job: Job, seconds: float) -> Run:
    def clocks() -> tuple[float, float, float]:
        return time.perf_counter(), time.process_time(), usage.cpu_seconds(job.pid) if job.pid else 0

    with contextlib.ExitStack() as stack:
        try:
            connections = [Connection(urls := [job.url, *job.replicas])]
            scripts = job.traffic.scripts(connections[0], job.connections)
            # Only now, since that can take longer than a server waits for a connection's first request.
            connections += [Connection(urls) for _ in scripts[1:]]
        except OSError as error:
            raise UserError(f"cannot connect to {job.url}: {error}") from None
        poll, talks = stack.enter_context(select.epoll()), {}
        for connection, script in zip(connections, scripts, strict=True):
            poll.register(connection.socket, select.EPOLLIN)
            talks[connection.socket.fileno()] = connection, script
            connection.send(next(script))

        before, latencies = clocks(), []
        while talks:
            if not (readable := poll.poll(TIMEOUT)):
                raise UserError(f"{job.url} did not answer in {TIMEOUT} s")
            for descriptor, _ in readable:
                connection, script = talks.pop(descriptor)
                opened = connection.socket
                request, now = script.send(connection.receive()), time.perf_counter()
                latencies.append(now - connection.sent)
                if now - before[0] > seconds and not request.startswith(b"POST /v2/unTap"):  # leave no lease
                    connection.socket.close()
                    continue
                if connection.socket is not opened:
                    poll.register(connection.socket, select.EPOLLIN)
                talks[connection.socket.fileno()] = connection, script
                if job.pause:
                    time.sleep(job.pause)
                connection.send(request)
        elapsed, own, server = (end - start for start, end in zip(before, clocks(), strict=True))
    return Run(len(latencies) / elapsed, latencies, own / elapsed, server / elapsed)
