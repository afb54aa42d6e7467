import asyncio
import hashlib
import json
import socket
import threading
import time

import aiohttp
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from fetcher import server
from fetcher.request import Request
from fetcher.server import from_own_pod
from fetcher.settings import Settings
from hack.process import free_port
from hack.waiting import eventually
from shared import signing
from tests.unit.fetcher.rig import literal, order, tree, zipped

KEY, OLD_KEY = b"k" * 32, b"o" * 32
HELLO = literal(b"print('hello')")


async def test_a_literal_is_written_and_loaded_by_the_v2_call(rig):
    await rig.start()
    assert await rig.specialize(order(HELLO)) == (200, "")
    assert rig.code.read_bytes() == b"print('hello')"
    assert [path.name for path in rig.code.parent.iterdir()] == ["deployarchive"]
    [(path, headers, body)] = rig.loads
    assert (path, headers["Content-Type"]) == ("/v2/specialize", "application/json")
    assert json.loads(body) == {"filepath": str(rig.code), "functionName": "hello.main", "envVersion": 3}


async def test_version_1_gets_the_empty_call(rig):
    await rig.start()
    assert (await rig.specialize(order(HELLO, version=1, filename="user")))[0] == 200
    [(path, headers, body)] = rig.loads
    assert (path, headers["Content-Type"], body) == ("/specialize", "text/plain", b"")
    assert (rig.root / "userfunc/user").exists()


async def test_a_second_function_is_refused_also_after_a_restart(rig):
    await rig.start()
    assert (await rig.specialize(order(HELLO)))[0] == 200
    assert (await rig.specialize(order(literal(b"other"))))[0] == 409
    await rig.stop()
    await rig.start()
    assert (await rig.specialize(order(literal(b"other"))))[0] == 409
    assert len(rig.loads) == 1
    assert rig.code.read_bytes() == b"print('hello')"


async def test_of_calls_that_arrive_together_one_loads(rig):
    await rig.start()
    rig.replies = [b"code"]
    answers = await asyncio.gather(*(rig.specialize(order({"url": rig.peer})) for _ in range(10)))
    assert sorted(status for status, _ in answers) == [200] + [409] * 9


async def test_a_caller_that_leaves_during_the_load_leaves_the_pod_spent(rig):
    await rig.start()
    rig.gate.clear()
    call = asyncio.create_task(rig.specialize(order(HELLO)))
    await eventually(lambda: rig.loads)
    call.cancel()
    await rig.stop()
    await rig.start()
    assert (await rig.specialize(order(HELLO)))[0] == 409


async def test_a_request_for_another_pod_is_refused(rig):
    await rig.start()
    for uid in ("another", ""):
        assert (await rig.specialize(order(HELLO, uid=uid)))[0] == 409
    assert (await rig.specialize(order(HELLO)))[0] == 200


async def test_an_infinite_pod_takes_many_functions_and_new_generations(rig):
    await rig.start(WARMPOOL_MULTIPLE_FUNCTIONS="true")
    for name, content in [("a", zipped(("old", "1"))), ("b", b"2"), ("a", zipped(("new", "3")))]:
        assert (await rig.specialize(order(literal(content), filename=name)))[0] == 200
    assert tree(rig.code.parent) == ["a", "a.tmp", "a/new", "b"]
    assert (await rig.specialize(order(literal(b"4"), filename="a")))[0] == 200
    assert tree(rig.code.parent) == ["a", "b"]


async def test_an_unpacked_zip_stays_beside_its_folder_for_the_runtime_that_reads_it(rig):
    await rig.start()
    archive = zipped(("Function.dll", "x"))
    assert (await rig.specialize(order(literal(archive))))[0] == 200
    assert rig.seen == [["deployarchive", "deployarchive.tmp"]]
    kept = rig.code.with_suffix(".tmp")
    assert (kept.read_bytes(), kept.stat().st_mode & 0o444) == (archive, 0o444)


async def test_keeparchive_leaves_a_zip_whole(rig):
    await rig.start()
    archive = zipped(("Main.class", "x"))
    assert (await rig.specialize(order(literal(archive), keeparchive=True)))[0] == 200
    assert rig.code.read_bytes() == archive


async def test_a_download_is_retried_verified_and_unpacked(rig):
    await rig.start()
    archive = zipped(*((f"lib/{n}.py", "x" * 10_000) for n in range(100)))
    rig.replies = [503, 429, archive]
    checksum = {"type": "sha256", "sum": hashlib.sha256(archive).hexdigest().upper()}
    url = f"{rig.peer}/my code.zip?sig=a%2Fb%7E+c"
    assert await rig.specialize(order({"url": url, "checksum": checksum})) == (200, "")
    assert len(list((rig.code / "lib").iterdir())) == 100
    assert [path for path, _ in rig.downloads] == ["/my%20code.zip?sig=a%2Fb%7E+c"] * 3


async def test_failed_fetches_say_whose_fault_it_is_hide_credentials_and_leave_the_pod_clean(rig):
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(bytes(2000))
        return response

    async def cut_short(request):
        response = web.StreamResponse(headers={"Content-Length": "100"})
        await response.prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    async def circular(request):
        raise web.HTTPFound(request.raw_path)

    await rig.start(WARMPOOL_MAX_ARCHIVE_BYTES=1000)
    url = f"http://user:hunter2@127.0.0.1:{rig.peer_port}/f.zip?token=hunter2"
    for reply, archive, status, cause in [
        (404, {}, 404, "/f.zip: status 404"),
        (401, {}, 422, "status 401"),
        (500, {}, 502, "status 500"),
        (cut_short, {}, 502, "cut short"),
        (circular, {}, 422, "redirects"),
        (b"x", {"checksum": {"type": "sha256", "sum": "00"}}, 422, "checksum"),
        (b"PK\x03\x04 and no more", {}, 422, "not a valid zip"),
        (bytes(1001), {}, 413, "limit of 1000 bytes"),
        (endless, {}, 413, "limit of 1000 bytes"),
        (b"", {"url": url.replace(str(rig.peer_port), str(free_port()))}, 502, "Connection refused"),
        (b"", {"url": "ftp://user:hunter2@127.0.0.1/f"}, 400, "not an http or https URL"),
        (b"", {"url": "http://user:hunter2@127.0.0.1:port/"}, 400, "not an http or https URL"),
    ]:
        rig.replies = [reply]
        found, text = await rig.specialize(order({"url": url, **archive}))
        assert (found, cause in text, "hunter2" in text) == (status, True, False), text
        assert not list(rig.code.parent.iterdir())
    assert "hunter2" not in rig.log
    assert (await rig.specialize(order(HELLO)))[0] == 200


async def test_bad_bodies_are_refused_by_name(rig):
    await rig.start()
    for body, status, cause in [
        (b"{", 400, "not valid JSON"),
        (b"[]", 400, "must be an object"),
        (bytes(5 << 20), 413, "limit"),
        (order(HELLO, filename="../escape"), 400, "FetchReq.filename"),
        (order(HELLO, keeparchive="yes"), 400, "FetchReq.keeparchive"),
        (order(HELLO, fetchType=2), 400, "FetchReq.fetchType"),
        (order(HELLO, secretList=[{"name": "../pods"}]), 400, "FetchReq.secretList[0].name"),
        (order(HELLO, secretList=[{"name": "warmpool-fetcher-keys"}]), 403, "not for functions"),
        (order(HELLO, timeout=-1), 400, "Warmpool.timeoutSeconds"),
        (order({"literal": "é!"}), 400, "literal is not base64"),
        (order({"type": "url"}), 400, "neither a literal nor a url"),
        (order({"oci": {"image": "localhost/a b"}}), 400, "oci.image"),
        (order({"oci": {"image": "localhost/a", "digest": "md5:0"}}), 400, "oci.digest"),
        (order({"oci": {"image": "localhost/a", "subPath": "a/../.."}}), 400, "oci.subPath"),
        (order({"oci": {"image": "localhost/a", "imagePullSecrets": [{}]}}), 400, "imagePullSecrets[0].name"),
        (order({"url": rig.peer, "checksum": {"type": "md5", "sum": "0"}}), 400, "checksum.type"),
        (order(None), 502, "KUBERNETES_SERVICE_HOST"),
    ]:
        found, text = await rig.specialize(body)
        assert (found, cause in text) == (status, True), text
    assert await rig.get("/specialize") == 405
    assert not rig.loads


async def test_a_mount_path_must_name_a_folder_under_its_root(rig):
    await rig.start()
    for path in ("/etc", "//a", "a\\b", ".", "a/..", "..", "a/../../b", "a\0", "a" * 256, "a/" * 600):
        for key in ("secretList", "configMapList"):
            status, text = await rig.specialize(order(HELLO, **{key: [{"name": "a", "mountPath": path}]}))
            assert (status, f"FetchReq.{key}[0].mountPath" in text) == (400, True), path


def stateful(**token):
    body = order(HELLO)
    body["Warmpool"]["stateToken"] = {"namespace": "default", "keyspace": "cart", "token": "hunter2", **token}
    return body


async def test_the_state_token_is_a_file_before_the_runtime_is_called_and_goes_nowhere_else(rig):
    await rig.start(WARMPOOL_LOG_LEVEL="debug")
    status, text = await rig.specialize(stateful(keyspace=""))
    assert (status, "Warmpool.stateToken" in text, "hunter2" in text) == (400, True, False)
    assert await rig.specialize(stateful()) == (200, "")
    assert rig.seen == [[".fission-state-token", "deployarchive"]]
    file = rig.root / "userfunc/.fission-state-token"
    assert json.loads(file.read_text()) == stateful()["Warmpool"]["stateToken"]
    assert file.stat().st_mode & 0o777 == 0o444
    await rig.stop()
    assert "hunter2" not in rig.log + repr(rig.loads)


async def test_functions_that_share_a_pod_get_no_state_token_and_no_mount_path(rig):
    await rig.start(WARMPOOL_MULTIPLE_FUNCTIONS="true")
    for body in (stateful(), order(HELLO, secretList=[{"name": "a", "mountPath": "b"}])):
        status, text = await rig.specialize(body)
        assert (status, "`infinite`" in text) == (400, True)


async def test_the_runtimes_failure_is_passed_on_without_posing_as_ours(rig):
    await rig.start(WARMPOOL_MULTIPLE_FUNCTIONS="true")
    for answered, passed_on in [
        (400, 400),
        *((status, 500) for status in (302, 401, 409, 429, 500, 502, 503, 504, 507)),
    ]:
        rig.runtime_reply = (answered, "SyntaxError " + "x" * 100_000)
        status, text = await rig.specialize(order(HELLO))
        assert (status, "SyntaxError" in text, len(text) < 5000) == (passed_on, True, True)
    rig.runtime_reply, rig.loads = (0, ""), []
    status, text = await rig.specialize(order(HELLO))
    assert (status, "broke off" in text, len(rig.loads)) == (500, True, 1)
    rig.runtime_reply = (202, "")
    assert (await rig.specialize(order(HELLO)))[0] == 200


async def test_a_load_that_never_ends_is_given_up(rig):
    await rig.start(WARMPOOL_LOAD_TIMEOUT="0.2")
    rig.gate.clear()
    assert await rig.specialize(order(HELLO)) == (500, "the load took more than 0.2 s\n")


async def test_the_callers_own_timeout_ends_a_load(rig):
    await rig.start()
    rig.gate.clear()
    assert await rig.specialize(order(HELLO, timeout=1)) == (500, "the load took more than 1 s\n")


async def test_a_body_may_come_in_chunks_or_after_asking(rig):
    async def chunks():
        for byte in json.dumps(order(HELLO)).encode():
            yield bytes([byte])

    await rig.start(WARMPOOL_MULTIPLE_FUNCTIONS="true")
    for options in ({"data": chunks()}, {"json": order(HELLO), "expect100": True}):
        async with rig.session.post(rig.url + "/specialize", **options) as response:
            assert response.status == 200


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (b"GET /nowhere HTTP/1.1\r\nHost: a\r\n\r\n", 404),
        (b"HEAD /healthz?x HTTP/1.0\r\n\r\n", 200),
        (b"GET /healthz HTTP/1.1\r\nHost: a\r\n" + b"a: b\r\n" * 6000 + b"\r\n", 400),
        (b"POST /specialize HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n", 400),
        (b"POST /specialize HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{}", 400),
        (
            b"POST /specialize HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nffffff\r\n"
            + bytes(5 << 20),
            413,
        ),
    ],
    ids=range(7),
)
async def test_odd_requests_get_an_answer(rig, sent, status):
    await rig.start()
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    writer.write(sent)
    writer.write_eof()
    assert (await reader.read()).startswith(b"HTTP/1.1 %d " % status)
    writer.close()


async def test_the_pod_is_ready_only_once_the_runtime_listens(rig):
    await rig.start(peer=False, WARMPOOL_RUNTIME_TIMEOUT="0.1")
    assert await rig.get("/readiness-healthz") == 503
    assert await rig.specialize(order(HELLO)) == (503, "cannot reach the runtime: Connection refused\n")
    await rig.start_peer()
    assert await rig.get("/readiness-healthz") == 200


async def test_a_probe_under_way_passes_once_the_runtime_listens(rig, monkeypatch):
    monkeypatch.setattr(server, "PROBE_PERIOD", 60)
    pod = server.Server(Settings(root=str(rig.root), runtime_port=rig.peer_port), threading.Event())
    with (
        socket.create_server(("127.0.0.1", 0)) as port,
        socket.create_connection(port.getsockname()) as probe,
    ):
        request = Request(probe)
        request.method, request.target = "GET", "/readiness-healthz"
        waiting = asyncio.create_task(asyncio.to_thread(pod.handle, request))
        assert not (await asyncio.wait([waiting], timeout=0.2))[0]
        await rig.start_peer()
        await waiting


async def test_prestop_waits_only_in_a_loaded_pod_which_goes_on_serving(rig):
    await rig.start(FISSION_FETCHER_KEY=KEY.hex())
    assert await rig.get("/prestop/3600") == 200
    await rig.specialize(order(HELLO), KEY)
    waiting = asyncio.create_task(rig.get("/prestop/3600"))
    started = time.monotonic()
    assert await rig.get("/prestop/1") == 200
    assert time.monotonic() - started > 0.8
    assert (await rig.get("/healthz"), waiting.done()) == (200, False)
    await rig.stop()
    assert await waiting == 200


async def test_only_the_current_and_the_old_key_may_load(rig):
    await rig.start(
        FISSION_FETCHER_KEY=KEY.hex(), FISSION_FETCHER_KEY_OLD=OLD_KEY.hex(), WARMPOOL_MULTIPLE_FUNCTIONS="1"
    )
    for key, skew, status in [
        (None, 0, 401),
        (b"x", 0, 401),
        (KEY, -600, 401),
        (KEY, 0, 200),
        (OLD_KEY, 0, 200),
    ]:
        assert await rig.specialize(order(HELLO), key, skew) == (status, "")
    assert await rig.get("/readiness-healthz") == 200


async def test_only_downloads_from_the_storage_service_are_signed(rig):
    await rig.start(
        FISSION_STORAGE_KEY=KEY.hex(), WARMPOOL_STORAGE_NAMESPACE="a", WARMPOOL_MULTIPLE_FUNCTIONS="1"
    )
    rig.replies = [b"code"]
    for path in ("/v1/archive?id=%2Ffission%2Fa", "/elsewhere"):
        assert (await rig.specialize(order({"url": rig.peer + path})))[0] == 200
    (uri, signed), (_, plain) = rig.downloads
    assert uri == "/v1/archive?id=%2Ffission%2Fa"
    assert signing.verify([KEY], "GET", uri, b"", signed, time.time())
    assert signed[signing.NAMESPACE] == "a"
    assert not [name for name in plain if name.startswith("X-Fission")]


async def test_a_websocket_report_through_the_mesh_needs_a_signature(rig):
    await rig.start(FISSION_FETCHER_KEY=KEY.hex())
    signed = signing.sign(KEY, "GET", "/wsevent/end", b"", time.time())
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(local_addr=("127.0.0.6", 0))) as mesh:
        for headers, status in [({}, 401), (signed, 502)]:  # 502: let in, and there is no API server here
            async with mesh.get(rig.url + "/wsevent/end", headers=headers) as response:
                assert response.status == status
    assert await rig.get("/wsevent/end") == 502


def test_the_own_pod_is_plain_loopback_or_the_address_called():
    assert all(from_own_pod(remote, "10.0.0.1") for remote in ("127.0.0.1", "::1", "10.0.0.1"))
    assert not any(from_own_pod(remote, "10.0.0.1") for remote in ("127.0.0.6", "::6", "10.0.0.12", None))


async def test_the_callers_trace_continues_to_the_runtime(rig):
    trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
    await rig.start(OTEL_EXPORTER_OTLP_ENDPOINT=rig.peer, OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf")
    headers = {"traceparent": f"00-{trace}-{parent}-01"}
    async with rig.session.post(rig.url + "/specialize", json=order(HELLO), headers=headers) as response:
        assert response.status == 200
    await rig.stop()
    (_, to_runtime, _), *exports = rig.loads
    assert trace in to_runtime["traceparent"]
    assert f'"trace_id":"{trace}"' in rig.log
    batches = [
        item for *_, body in exports for item in ExportTraceServiceRequest.FromString(body).resource_spans
    ]
    assert "warmpool-fetcher" in str(batches[0].resource)
    spans = {span.name: span for batch in batches for scope in batch.scope_spans for span in scope.spans}
    assert spans["fetcher/specialize"].parent_span_id.hex() == parent
    assert (
        spans["fetch"].parent_span_id == spans["load"].parent_span_id == spans["fetcher/specialize"].span_id
    )
