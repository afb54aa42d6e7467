import asyncio
import gzip
import time

import pytest
from aiohttp import web

from fetcher import download, retry
from fetcher.archives import Archive
from fetcher.bundle import Bundle
from fetcher.scope import Scope
from fetcher.settings import Settings
from hack.process import free_port
from hack.waiting import eventually
from shared import signing
from tests.unit.fetcher.rig import Held, Rig, answer, basic, literal, order, server_tls, tree

KEY = b"k" * 32


async def test_a_redirect_keeps_its_escapes(rig):
    await rig.start()
    signed = "/a%2Fb/%7Ec.zip?Policy=%27x%2A%2f&Signature=a~b%3D"
    rig.replies = [answer(302, Location=rig.peer + signed), answer(307, Location=signed), b"code"]
    assert await rig.specialize(order({"url": rig.peer})) == (200, "")
    assert [path for path, _ in rig.downloads] == ["/", signed, signed]


async def test_credentials_and_signatures_follow_a_redirect_only_within_their_origin(rig, tmp_path):
    await rig.start(FISSION_STORAGE_KEY=KEY.hex(), WARMPOOL_STORAGE_NAMESPACE="a")
    async with Rig(tmp_path) as other:
        await other.start_peer()
        rig.replies = [
            answer(302, Location="?id=2"),
            answer(302, Location=f"{other.peer}/v1/archive"),
            b"code",
        ]
        other.replies = [answer(302, Location=f"{rig.peer}/v1/archive?id=3")]
        url = f"http://me:p%40ss@127.0.0.1:{rig.peer_port}/v1/archive?id=1"
        assert await rig.specialize(order({"url": url})) == (200, "")
    first, second, back = rig.downloads
    for uri, headers in (first, second):
        assert signing.verify([KEY], "GET", uri, b"", headers, time.time())
        assert headers["Authorization"] == basic("p@ss", "me")
    for _, headers in (*other.downloads, back):
        assert not [name for name in headers if name.startswith(("X-Fission", "Authorization"))]


async def test_a_redirect_to_another_scheme_is_refused(rig):
    await rig.start()
    rig.replies = [answer(302, Location=f"file://{rig.root}/log")]
    assert (await rig.specialize(order({"url": rig.peer})))[0] == 422


async def test_a_throttled_download_waits_as_it_is_told_without_using_up_its_tries(rig):
    asked = []

    async def throttled(request):
        asked.append(time.monotonic())
        return await answer(429, Retry_After="1")(request) if len(asked) == 1 else web.Response(status=500)

    await rig.start()
    rig.replies = [throttled] * 4 + [b"code"]
    assert await rig.specialize(order({"url": rig.peer})) == (200, "")
    assert asked[1] - asked[0] >= 1


async def test_a_pause_that_is_longer_than_the_load_may_take_is_not_begun(rig):
    await rig.start()
    rig.replies = [answer(503, Retry_After="3600")]
    status, text = await rig.specialize(order({"url": rig.peer}, timeout=600))
    assert (status, "3600 s" in text, len(rig.downloads)) == (502, True, 1)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("Thu, 01 Jan 1970 00:01:50 GMT", 10),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("-1", 0),
        ("", 0),
    ],
)
def test_retry_after_is_a_number_or_a_date(header, seconds):
    assert retry.asked_pause(header, now=100) == seconds


async def test_only_the_loads_own_timeout_ends_the_wait_for_a_slow_origin(rig):
    await rig.start()
    rig.replies = [Held(b"code")]
    late = await rig.specialize(order({"url": rig.peer}, timeout=6))  # longer than a connection may take
    assert (late, len(rig.downloads)) == ((500, "the load took more than 6 s\n"), 1)


async def test_a_download_stops_when_its_caller_leaves_and_the_pod_is_unused(rig):
    await rig.start()
    rig.replies = [held := Held(bytes(10**6))]
    call = asyncio.create_task(rig.specialize(order({"url": rig.peer})))
    await held.began.wait()
    call.cancel()
    await held.abandoned.wait()

    async def loads():
        return (await rig.specialize(order(literal(b"next"))))[0] == 200

    await eventually(loads)
    assert tree(rig.code.parent) == ["deployarchive"]


async def test_an_object_that_was_stored_with_gzip_is_decoded(rig):
    async def packed(_):
        return web.Response(body=gzip.compress(b"code"), headers={"Content-Encoding": "gzip"})

    await rig.start()
    rig.replies = [packed]
    assert await rig.specialize(order({"url": rig.peer})) == (200, "")
    assert rig.code.read_bytes() == b"code"


async def test_proxy_variables_count_for_downloads_alone(rig):
    heads = []

    async def proxy(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(
            b"HTTP/1.1 200 OK\r\n\r\nproxied" if heads[-1].startswith("GET") else b"HTTP/1.1 403 No\r\n\r\n"
        )
        writer.close()

    async with await asyncio.start_server(proxy, "127.0.0.1", port := free_port()):
        url = f"http://me:hunter2@127.0.0.1:{port}"
        await rig.start(
            HTTP_PROXY=url, https_proxy=url, NO_PROXY="localhost", WARMPOOL_MULTIPLE_FUNCTIONS="1"
        )
        rig.replies = [b"direct"]
        for host, content in [("127.0.0.1", b"proxied"), ("localhost", b"direct")]:
            assert await rig.specialize(order({"url": f"http://{host}:{rig.peer_port}/a%2Fb"})) == (200, "")
            assert rig.code.read_bytes() == content
        status, text = await rig.specialize(order({"url": f"https://127.0.0.1:{rig.peer_port}/"}))
    assert (status, "hunter2" in text + rig.log, len(rig.loads)) == (502, False, 2)
    assert heads[0].startswith(f"GET {rig.peer}/a%2Fb ")
    assert heads[1].startswith(f"CONNECT 127.0.0.1:{rig.peer_port} ")
    assert all(f"Proxy-Authorization: {basic('hunter2', 'me')}" in head for head in heads)


@pytest.mark.parametrize(("trusted", "status"), [(True, 200), (False, 502)])
async def test_an_https_origin_must_have_a_trusted_certificate(rig, trusted, status):
    tls, certificate = server_tls(rig.root), rig.root / "tls.crt"

    async def origin(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\ncode\r\n0\r\n\r\n")
        writer.close()

    await rig.start(**({"SSL_CERT_FILE": certificate} if trusted else {}))
    async with await asyncio.start_server(origin, "127.0.0.1", port := free_port(), ssl=tls):
        found, text = await rig.specialize(order({"url": f"https://127.0.0.1:{port}/"}))
    assert (found, "not trusted" in text, rig.code.exists()) == (status, not trusted, trusted)


async def test_a_download_that_goes_silent_is_begun_again(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "SILENCE", 0.5)
    await rig.start_peer()
    rig.replies, bundle = [Held(b"lost"), b"code"], Bundle(Settings(), tmp_path / "file")
    with bundle.file.open("w+b") as file:
        saving = asyncio.to_thread(download.save, Scope(60), Archive("", rig.peer, ""), bundle, file)
        await asyncio.wait_for(saving, 30)
    assert bundle.file.read_bytes() == b"code"
