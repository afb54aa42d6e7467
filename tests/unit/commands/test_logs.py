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


async def test_a_broken_stream_is_opened_again_and_a_failed_list_ends_nothing(tmp_path):
    lists, tails = [], []

    async def answer(request):
        if "functions" in request.path:
            return web.json_response(FUNCTION)
        if request.path.endswith("/pods"):
            lists.append(request)
            return web.json_response({"metadata": {}, "items": [POD]}, status=500 if len(lists) == 1 else 200)
        tails.append(request.query.get("tailLines"))
        await (stream := web.StreamResponse()).prepare(request)
        await stream.write(b"line %d\n" % len(tails))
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
        await process.stdout.readuntil(b"[hello] line 2")
        await process.stderr.readuntil(b"lines may be missing")
    assert tails[:2] == [None, "0"]
