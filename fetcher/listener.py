"""Gives each request a thread while there is room, and turns the rest away by name.

Orders have places of their own. Any other request is a guest, which anyone may send. A new guest always gets
a place, since a pod whose probe or preStop hook is turned away ends under its functions.

One thread keeps the connections that have yet to ask, and those that were turned away. It also answers
the probes for which no thread can be started.
"""

import contextlib
import functools
import re
import resource
import select
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from fetcher.request import MAX_HEAD, READ_TIMEOUT, Request, head, refusal_for
from fetcher.threads import Task
from shared import logs, protocol

log = logs.Log(__name__)

MAX_REQUESTS = 2048 + 64  # an `infinite` pod's queue of loads, and some to spare
GUEST_PLACES = 32  # beyond the capacity
SILENCE = 10  # seconds for a request's head to arrive

_PROBE = re.compile(rb"(GET|HEAD) /(readiness-)?healthz[ ?]")
_ORDER = re.compile(f"POST ({'|'.join(protocol.ORDERS)})[ ?]".encode())


def capacity(cgroup: Path) -> int:
    """Of requests at once. Each takes a file and up to two threads, and the rest is for their work."""
    limits = [MAX_REQUESTS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2]
    for name in ("pids.max", "pids/pids.max"):  # cgroup v2, and v1
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int((cgroup / name).read_bytes()) // 3)
    return max(1, min(limits))


class Listener:
    def __init__(
        self, ports: Sequence[socket.socket], handle: Callable[[Request], None], capacity: int
    ) -> None:
        """`handle` raises any answer but a 200, which is empty unless it has sent one."""
        self._ports = {port.fileno(): port for port in ports}
        self._handle = handle
        self._capacity = capacity
        self._most_connections = capacity + GUEST_PLACES + max(8, capacity // 4)
        self._kept: dict[int, tuple[socket.socket, float, str]] = {}  # with deadline and caller, oldest first
        self._refused: set[int] = set()  # those of them that have their answer, and may still be sending
        self._changed = threading.Condition()
        self._orders: dict[socket.socket, str] = {}  # being served, with their callers' addresses
        self._guests: dict[socket.socket, str] = {}  # likewise, oldest first
        self._poll = select.epoll()
        for port in ports:
            port.setblocking(False)
            self._poll.register(port, select.EPOLLIN)

    def run(self) -> None:
        """For ever."""
        while True:
            try:
                self.step(time.monotonic)
            except (OSError, MemoryError) as error:  # the pod has run out all the same, until a request ends
                log.warning("cannot take a connection", cause=str(error))
                time.sleep(0.1)

    def step(self, clock: Callable[[], float]) -> None:
        """Closes what is overdue, and then waits for something to happen and deals with it."""
        while self._kept and next(iter(self._kept.values()))[1] <= clock():
            self._close_oldest(408, f"no request arrived within {SILENCE} s")
        events = dict(self._poll.poll(1 if self._kept else None))
        for number in events.keys() & self._kept.keys():
            self._hear(number, ended=bool(events[number] & select.EPOLLRDHUP))
        for number in events.keys() & self._ports.keys():
            self._accept(self._ports[number], clock() + SILENCE)

    def drain(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._orders or self._guests), seconds)

    def _accept(self, port: socket.socket, deadline: float) -> None:
        if self._kept and len(self._kept) + len(self._orders) + len(self._guests) >= self._most_connections:
            self._close_oldest(503, f"the fetcher is overloaded: it has {self._most_connections} connections")
        with contextlib.suppress(BlockingIOError, ConnectionError):
            connection, (caller, *_) = port.accept()
            connection.setblocking(False)
            # By edge, since we leave what has arrived unread until the head is whole.
            self._poll.register(connection, select.EPOLLIN | select.EPOLLRDHUP | select.EPOLLET)
            self._kept[connection.fileno()] = connection, deadline, caller

    def _hear(self, number: int, ended: bool) -> None:
        connection = self._kept[number][0]
        try:
            sent = connection.recv(MAX_HEAD, 0 if number in self._refused else socket.MSG_PEEK)
        except BlockingIOError:
            return
        except OSError:
            sent = b""
        if not sent:
            self._release(number).close()
        elif number in self._refused:
            pass
        elif b"\n\r\n" in sent or b"\n\n" in sent or (ended and len(sent) < MAX_HEAD):
            self._admit(number, sent)
        elif len(sent) == MAX_HEAD:
            self._refuse(number, 400, "the request's headers are too large")

    def _admit(self, number: int, sent: bytes) -> None:
        if _ORDER.match(sent):
            places, room = self._orders, len(self._orders) < self._capacity
        else:
            places, room = self._guests, self._make_room_for_a_guest()
        cause = f"it is serving {len(places)} such requests, which is its limit"
        kept = self._kept[number]
        connection = self._release(number)
        if room:
            with self._changed:
                places[connection] = kept[2]
            try:
                Task(functools.partial(self._serve, connection, places))
                return
            except (OSError, MemoryError):
                self._leave(connection, places)
                cause = "it can start no more threads"
        if _PROBE.match(sent):
            with connection:
                self._respond(connection, linger=False)
        else:
            self._poll.register(connection, select.EPOLLIN)
            self._kept[number] = kept
            self._refuse(number, 503, f"the fetcher is overloaded: {cause}")

    def _make_room_for_a_guest(self) -> bool:
        """The caller that has the most places loses its oldest, whose thread takes it that it has left."""
        with self._changed:
            if len(self._guests) >= GUEST_PLACES:
                counts = Counter(self._guests.values())
                with contextlib.suppress(OSError):
                    max(self._guests, key=lambda guest: counts[self._guests[guest]]).shutdown(socket.SHUT_RD)
            return self._changed.wait_for(lambda: len(self._guests) < GUEST_PLACES, 1)

    def _refuse(self, number: int, status: int, cause: str) -> None:
        """What still arrives is read and dropped, or the caller would see a reset and not our answer."""
        connection, body = self._kept[number][0], f"{cause}\n".encode()
        self._refused.add(number)
        self._poll.modify(connection, select.EPOLLIN)
        with contextlib.suppress(OSError):
            connection.send(head(status, body) + body)
            connection.shutdown(socket.SHUT_WR)

    def _close_oldest(self, status: int, cause: str) -> None:
        if (number := next(iter(self._kept))) not in self._refused:
            self._refuse(number, status, cause)
        self._release(number).close()

    def _release(self, number: int) -> socket.socket:
        self._poll.unregister(number)
        self._refused.discard(number)
        return self._kept.pop(number)[0]

    def _leave(self, connection: socket.socket, places: dict[socket.socket, str]) -> None:
        with self._changed:
            del places[connection]
            self._changed.notify_all()

    def _serve(self, connection: socket.socket, places: dict[socket.socket, str]) -> None:
        with connection:  # closed last, so that its number is not reused while another thread may shut it
            try:
                self._respond(connection, linger=True)
            finally:
                self._leave(connection, places)

    def _respond(self, connection: socket.socket, *, linger: bool) -> None:
        connection.settimeout(READ_TIMEOUT)
        with contextlib.suppress(OSError), contextlib.closing(Request(connection)) as request:
            try:
                request.read_head()
                self._handle(request)
            except Exception as error:
                refusal = refusal_for(error)
                text = f"{refusal}\n" if str(refusal) else ""
                request.answer(refusal.status, text.encode(errors="replace"))
                if linger:
                    request.linger()
            else:
                request.answer(200)
