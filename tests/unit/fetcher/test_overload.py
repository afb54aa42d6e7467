"""More callers than the pod has files or threads for."""

import asyncio
import errno
import socket

import pytest

from fetcher import listener
from hack.waiting import eventually
from tests.unit.fetcher.rig import literal, order

CODE = literal(b"code")


@pytest.mark.parametrize(("files", "pids", "room"), [(512, "max", 256), (4096, "120", 40)])
async def test_a_burst_is_queued_up_to_the_pods_limits_and_the_rest_is_shed_by_name(rig, files, pids, room):
    (rig.root / "sys/fs/cgroup").mkdir(parents=True)
    (rig.root / "sys/fs/cgroup/pids.max").write_text(pids + "\n")
    await rig.start(files=files, WARMPOOL_MULTIPLE_FUNCTIONS="true")
    rig.gate.clear()
    loads = []
    for _ in range(60):  # in tens, so that none is closed for being the oldest of too many silent ones
        for _ in range(10):
            loads.append(asyncio.create_task(rig.specialize(order(CODE, filename=f"f{len(loads)}"))))
        await eventually(lambda: asyncio.sleep(0, sum(not load.done() for load in loads) <= room))
    for path in ("/healthz", "/readiness-healthz", "/prestop/0"):
        assert await rig.get(path) == 200
    async with rig.session.post(rig.url + "/specialize", data=bytes(900_000)) as reply:
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    rig.gate.set()
    answers = await asyncio.gather(*loads)
    shed = [text for status, text in answers if status == 503 and "the fetcher is overloaded" in text]
    assert (answers.count((200, "")), len(shed), len(rig.loads)) == (room, 600 - room, room)
    assert await rig.specialize(order(CODE)) == (200, "")


async def test_silent_connections_make_way_for_probes_and_loads(rig):
    await rig.start(files=128)
    silent = [await asyncio.open_connection("127.0.0.1", rig.port) for _ in range(300)]
    for _, writer in silent[200:]:
        writer.write(b"POST /specialize HTTP/1.1\r\nHost: a\r\n")
    assert await rig.get("/healthz") == await rig.get("/readiness-healthz") == 200
    assert await rig.specialize(order(CODE)) == (200, "")
    assert b"the fetcher is overloaded" in await silent[0][0].read()
    assert "cannot take a connection" not in rig.log
    for _, writer in silent:
        writer.close()


@pytest.fixture
def call():
    """Sends each piece to a listener that takes one step for it, and gives the answer."""
    with socket.create_server(("127.0.0.1", 0)) as port:
        server = listener.Listener([port], lambda _: None, 10)

        def call(*pieces, then=None):
            with socket.create_connection(port.getsockname(), 30) as caller:
                server.step(lambda: 0)
                for piece in pieces:
                    caller.sendall(piece)
                    server.step(lambda: 0)
                if then:
                    with socket.create_connection(port.getsockname()):  # so that the step has an end
                        server.step(lambda: then)
                return caller.recv(4096)

        yield call


@pytest.mark.parametrize("pieces", [(), (b"GET /healthz HTTP/1.1\r\nHost: a\r\n", b"a: b\r\n")])
def test_a_connection_that_does_not_finish_its_head_is_closed(call, pieces):
    assert call(*pieces, then=listener.SILENCE).startswith(b"HTTP/1.1 408 ")


def test_a_head_may_come_in_pieces_but_not_go_on_for_ever(call):
    assert call(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r", b"\n").startswith(b"HTTP/1.1 200 ")
    assert call(bytes(listener.MAX_HEAD)).endswith(b"headers are too large\n")


def test_with_no_thread_to_be_had_probes_are_answered_and_the_rest_is_shed(call, monkeypatch):
    def no_thread(_):
        raise OSError(errno.EAGAIN, "no thread can be started")

    monkeypatch.setattr(listener, "Task", no_thread)
    assert call(b"GET /readiness-healthz HTTP/1.1\r\nHost: a\r\n\r\n").startswith(b"HTTP/1.1 200 ")
    assert call(b"POST /specialize HTTP/1.1\r\nHost: a\r\n\r\n").endswith(
        b"overloaded: it can start no more threads\n"
    )
