"""`logs -f` goes on through what passes."""

import asyncio

from aiohttp import web

from hack.process import free_port
from shared import serving
from tests.command import Warmpool

METADATA = {"name": "hello", "namespace": "ns", "uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
FUNCTION = {"metadata": METADATA, "spec": {"environment": {"name": "python"}}}
POD = {
    "metadata": {**METADATA, "resourceVersion": "1"},
    "spec": {"containers": [{"name": "python"}]},
    "status": {},
}


async def test_a_broken_stream_goes_on_where_it_left_off_and_a_failed_list_ends_nothing(tmp_path):
    lists, starts = [], []

    async def answer(request):
        if "functions" in request.path:
            return web.json_response(FUNCTION)
        if request.path.endswith("/pods"):
            lists.append(request)
            return web.json_response({"metadata": {}, "items": [POD]}, status=500 if len(lists) == 1 else 200)
        starts.append(request.query.get("sinceTime"))
        await (stream := web.StreamResponse()).prepare(request)
        for number in range(2 * len(starts) + 1):  # all in one second, and in pairs at the very same time
            await stream.write(b"2026-01-01T01:00:00.%09d+01:00 line %d\n" % (number // 2, number))
        request.transport.close()
        return stream

    app, port = web.Application(), free_port()
    app.router.add_get("/{path:.*}", answer)
    (tmp_path / "config").write_text(f"""
        clusters: [{{name: a, cluster: {{server: "http://127.0.0.1:{port}"}}}}]
        contexts: [{{name: a, context: {{cluster: a, namespace: ns}}}}]
        current-context: a
    """)
    following = Warmpool(KUBECONFIG=tmp_path / "config").start("logs", "hello", "-f")
    async with serving.listen(app, "127.0.0.1", port), following as process, asyncio.timeout(60):
        printed = await process.stdout.readuntil(b"[hello] line 6\n")
        await process.stderr.readuntil(b"broke off")
    assert printed.decode().splitlines() == [f"[hello] line {number}" for number in range(7)]
    assert starts[:2] == [None, "2026-01-01T01:00:00+01:00"]
