"""Whatever is wrong with the flags, the kubeconfig or the far end, a command says so in one line."""

import pytest
from aiohttp import web

from hack.process import free_port
from shared import serving
from tests.command import Warmpool

COMMANDS = [("status",), ("explain", "hello"), ("invoke", "hello"), ("doctor",)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("status", "-n", ""), "is empty"),
        (("status", "-o", "yaml"), "invalid choice"),
        (("status", "--url", "warmpool:80"), "is not a URL"),
        (("explain", "\x1b[2J"), r"'\x1b[2J' is not a Kubernetes name"),
        (("invoke", "hello", "-H", "a: b\r\nc: d"), "is not of the form `Name: value`"),
        (("invoke", "hello", "-d", "@/nonexistent"), "cannot read /nonexistent"),
        (("doctor",), "there is no kubeconfig"),
    ],
)
async def test_bad_input(arguments, cause):
    assert cause in (await Warmpool()(*arguments)).cause


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
async def test_a_cluster_that_is_down(command, tmp_path):
    (tmp_path / "config").write_text(f"""
        clusters: [{{name: a, cluster: {{server: "https://127.0.0.1:{free_port()}"}}}}]
        contexts: [{{name: a, context: {{cluster: a}}}}]
        current-context: a
    """)
    done = await Warmpool(KUBECONFIG=tmp_path / "config")(*command)
    assert done.cause.startswith("cannot reach the API server") and not done.raw


@pytest.mark.parametrize(
    ("status", "text", "cause"),
    [
        (200, "<html>", "is not a warmpool controller"),
        (200, "[]", "is not a warmpool controller"),
        (200, '{"controller": {"version": "0.1.0"}}', "0.1.0: upgrade it, or use its own command"),
        (503, "the caches\nare not synced\n", "gives no status: the caches are not synced (status 503)"),
    ],
)
async def test_a_url_that_gives_no_status(status, text, cause):
    async def answer(request):
        return web.Response(status=status, text=text)

    app, port = web.Application(), free_port()
    app.router.add_get("/v2/status", answer)
    async with serving.listen(app, "127.0.0.1", port):
        assert (await Warmpool(WARMPOOL_URL=f"http://127.0.0.1:{port}")("status")).cause.endswith(cause)


@pytest.mark.parametrize("command", ["status", "explain", "invoke"])
async def test_nothing_slow_is_imported(command):
    done = await Warmpool(PYTHONPROFILEIMPORTTIME=1)(command, "--help")
    imported = {line.split()[-1] for line in done.err.splitlines()}
    assert done.status == 0 and "controller.kube.credentials" in imported
    assert not imported & {"kubernetes_asyncio", "rich", "cryptography", "prometheus_client"}
