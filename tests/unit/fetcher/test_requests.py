"""Random HTTP requests, whole and damaged, as the fetcher reads them from a socket."""

import random
import socket

import pytest

from fetcher.request import Request
from shared.errors import Refusal


@pytest.fixture(scope="module")
def read():
    with socket.create_server(("127.0.0.1", 0)) as port:

        def read(sent):
            with socket.create_connection(port.getsockname()) as caller, port.accept()[0] as connection:
                caller.sendall(sent)
                caller.shutdown(socket.SHUT_WR)
                request = Request(connection)
                request.read_head()
                return request.method, request.target, request.headers.get("x-note"), request.read_body()

        yield read


def random_request(chance):
    pieces = [chance.randbytes(chance.choice([1, 15, 16, 300])) for _ in range(chance.randrange(4))]
    method, target = chance.choice(["GET", "POST"]), chance.choice(["/", "/a?b=%2F"])
    note, body = chance.choice(["", "a: b", "é"]), b"".join(pieces)
    chunks = b"".join(b"%x%s\r\n%s\r\n" % (len(p), chance.choice([b"", b";a=b"]), p) for p in pieces)
    framing, framed = chance.choice(
        [
            (f"content-LENGTH: {len(body)}", body),
            ("Transfer-Encoding: Chunked", chunks + b"0\r\na: b\r\n\r\n"),
        ]
    )
    lines = [f"{method} {target} HTTP/1.1", "Host: a", f"X-Note:  {note}", framing, "", ""]
    return chance.choice(["\r\n", "\n"]).join(lines).encode("latin-1") + framed, (method, target, note, body)


@pytest.mark.parametrize("seed", range(5))
def test_a_request_is_read_as_it_was_sent_and_never_taken_for_whole_when_it_is_cut(read, seed):
    chance = random.Random(seed)
    for _ in range(50):
        sent, meant = random_request(chance)
        assert read(sent) == meant
        with pytest.raises(Refusal) as refused:
            read(sent[: chance.randrange(len(sent))])
        assert refused.value.status == 400


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_request_is_read_or_blamed_on_its_caller(read, seed):
    chance, outcomes = random.Random(seed), set()
    for _ in range(200):
        sent = bytearray(random_request(chance)[0])
        at = chance.randrange(min(len(sent), 100))
        sent[at : at + chance.randrange(3)] = chance.choice([b"\0", b"\n", b"-", b"9" * 9, b"\xff", b" "])
        try:
            outcomes.add(len(read(sent)[-1]) < len(sent))
        except Refusal as refusal:
            outcomes.add(refusal.status)
    assert {True, 400} <= outcomes <= {True, 400, 413}
