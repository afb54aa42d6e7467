"""What the kernel tells of calls whose callers have left."""

import asyncio
import contextlib
import socket
import time

import pytest

from fetcher import abandoned
from hack.waiting import eventually
from shared.protocol import Addressee, Fence, Inspect, Inspected
from tests.unit.fetcher.rig import UID, literal, order

REQUEST, ANSWER = b"GET / HTTP/1.1\r\n\r\n", b"HTTP/1.1 204 No Content\r\n\r\n"
TICKS = 0.05  # several of the kernel's clock


class Runtime:
    """It does nothing unless it is told to."""

    def __init__(self, stack, bound, host):
        self._stack, self.host = stack, host
        family = socket.AF_INET6 if ":" in bound else socket.AF_INET
        self._port = stack.enter_context(socket.socket(family))
        if family == socket.AF_INET6:
            self._port.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        self._port.bind((bound, 0))
        self._port.listen()
        self.port = self._port.getsockname()[1]

    def connect(self):
        return self._stack.enter_context(socket.create_connection((self.host, self.port)))

    def accept(self):
        return self._stack.enter_context(self._port.accept()[0])

    def answered_call(self):
        """Both ends of a connection that is kept alive."""
        caller, served = self.connect(), self.accept()
        caller.send(REQUEST)
        served.recv(100)
        served.send(ANSWER)
        caller.recv(100)
        return caller, served

    def oldest(self):
        time.sleep(TICKS)
        return abandoned.inspect(self.host, self.port).abandoned


@pytest.fixture(params=["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def runtime(request):
    with contextlib.ExitStack() as stack:
        yield Runtime(stack, request.param, request.param.removeprefix("::ffff:"))


@pytest.mark.parametrize("accepted", [False, True])
def test_a_call_counts_from_its_arrival_once_its_caller_has_left(runtime, accepted):
    caller = runtime.connect()
    time.sleep(4 * TICKS)
    began = time.monotonic()
    caller.send(REQUEST)
    if accepted:
        runtime.accept().recv(100)
    time.sleep(4 * TICKS)
    assert runtime.oldest() == 0
    caller.close()
    with runtime.connect() as later:
        later.send(REQUEST)
    assert 5 * TICKS < runtime.oldest() / 1000 < time.monotonic() - began + TICKS


@pytest.mark.parametrize("read", [False, True])
def test_a_later_call_on_a_kept_connection_counts(runtime, read):
    caller, served = runtime.answered_call()
    time.sleep(TICKS * read)
    caller.send(REQUEST)
    if read:
        served.recv(100)
    caller.close()
    assert runtime.oldest() > 0
    served.close()
    assert runtime.oldest() == 0


def test_an_idle_connection_and_a_probe_of_the_port_do_not_count(runtime):
    runtime.answered_call()[0].close()
    runtime.connect().close()
    assert runtime.oldest() == 0


def test_the_oldest_of_many_is_found_and_only_at_its_own_address(runtime):
    for pause in [4 * TICKS] + [0] * 100:  # more than one reply of the kernel holds
        with runtime.connect() as caller:
            caller.send(REQUEST)
        time.sleep(pause)
    assert runtime.oldest() / 1000 > 4 * TICKS
    assert abandoned.inspect("127.0.0.2", runtime.port).calls == 0
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert abandoned.inspect(runtime.host, other.getsockname()[1]).calls == 0


@pytest.mark.parametrize(("name", "value"), [("NETLINK_SOCK_DIAG", 99), ("SOCK_DIAG_BY_FAMILY", 99)])
def test_a_kernel_that_cannot_tell_gives_0(runtime, monkeypatch, name, value):
    with runtime.connect() as caller:
        caller.send(REQUEST)
    monkeypatch.setattr(abandoned, name, value)
    assert abandoned.inspect(runtime.host, runtime.port) == (0, 0, None)


async def test_the_fetcher_tells_any_leader_even_while_it_loads(rig):
    async def inspect(uid=UID):
        status, text = await rig.post("/inspect", Inspect(Addressee(uid, 1)).write())
        return Inspected.read(text.encode()).abandoned if status == 200 else -status

    with contextlib.ExitStack() as stack:
        runtime = Runtime(stack, "127.0.0.1", "127.0.0.1")
        await rig.start(WARMPOOL_RUNTIME_PORT=runtime.port)
        load = asyncio.create_task(rig.specialize(order(literal(b"code"))))
        await eventually(rig.code.exists)
        assert (await rig.post("/fence", Fence(Addressee(UID, 5)).write()))[0] == 200
        assert (await inspect(), await inspect("another")) == (0, -409)
        with runtime.connect() as caller:
            caller.send(REQUEST)
        await asyncio.sleep(2 * TICKS)
        assert await inspect() / 1000 > TICKS
        assert not load.done()
        load.cancel()


def test_a_call_whose_caller_still_waits_is_told_apart_from_an_idle_connection(runtime):
    caller, served = runtime.answered_call()
    time.sleep(TICKS)
    assert abandoned.inspect(runtime.host, runtime.port) == (0, 0, 0)
    caller.send(REQUEST)
    served.recv(100)
    assert runtime.oldest() == 0 < abandoned.inspect(runtime.host, runtime.port).awaited
    assert abandoned.inspect(runtime.host, runtime.port).calls == 1
