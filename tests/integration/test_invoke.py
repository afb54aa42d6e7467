"""`warmpool invoke` calls the function, and gives its lease back whatever happens."""

import json
import signal

from hack.waiting import eventually
from tests.command import Warmpool, finish

KEY = "FISSION_INTERNAL_AUTH_SECRET"
ECHO = r"""
from aiohttp import web

calls = 0

async def main(request):
    global calls
    calls += 1
    if request.path == "/bytes":
        return b"\xff\x1b]0;title\x07\tend\n"
    if request.path == "/teapot":
        return web.Response(status=418, text="short and stout")
    if request.path == "/hang-up":
        request.transport.abort()
    return [request.method, request.raw_path, request.headers.get("X-Word"), await request.text(), calls]
"""


async def state(controller, name):
    functions = (await controller.read(f"/v2/status?function={name}")).json()["functions"]
    assert functions
    (function,) = functions
    return {"leases": sum(pod["leases"] for pod in function["pods"]), "waiting": function["waiting"]}


async def test_it_calls_a_real_function_with_the_key_from_the_secret(space):
    controller = await space.controller("--auth-secret-name=key", "--generate-auth-secret")
    await space.environment(real=True, poolsize=1)
    await space.function("echo", code=ECHO, concurrency=1)  # so a lease that is kept fails the next call
    await space.warm("python", 1)
    warmpool, invoke = Warmpool.of(space), ("invoke", "echo", "-n", space.name)

    assert (await warmpool(*invoke)).json() == ["GET", "/", None, "", 1]
    sent = await warmpool(
        *invoke, "-d", "@-", "-H", "X-Word: a:b", "-H", "x-word: c", "--path", "a b?c=%2F", stdin=b"body"
    )
    assert sent.json() == ["POST", "/a%20b?c=%2F", "a:b,c", "body", 2]

    dropped = await warmpool(*invoke, "--path=/hang-up")
    assert dropped.cause.startswith("no answer from")
    described = (await warmpool(*invoke, "-X", "PUT", "-d", "text", "-o", "json")).json()
    assert json.loads(described["body"]) == ["PUT", "/", None, "text", 4]  # the dropped call was not repeated
    assert described["status"] == 200 and described["pod"].startswith(f"{space.name}/warmpool-python")

    assert (await warmpool(*invoke, "--path=/bytes")).raw == b"\xff\x1b]0;title\x07\tend\n"
    shown = await warmpool.on_terminal(*invoke, "--path=/bytes")
    assert shown.out == "\\xff\\x1b]0;title\\x07\tend\r\n"
    refused = await warmpool(*invoke, "--path=/teapot")
    assert (refused.raw, refused.cause) == (b"short and stout", "the function answered with status 418")
    assert await state(controller, "echo") == {"leases": 0, "waiting": 0}


async def test_it_takes_a_url_and_a_key_in_place_of_a_kubeconfig_and_says_why_it_fails(space):
    controller = await space.controller(secret="the key")
    await space.environment(poolsize=1)
    await space.function("hello", functionTimeout=5)
    await space.function("broken", secrets=["login"])
    await space.warm("python", 1)
    warmpool = Warmpool(WARMPOOL_URL=controller.url, **{KEY: "the key"})
    hello = ("invoke", "hello", "-n", space.name)

    assert (await warmpool(*hello)).json()["function"] == "hello"
    assert (await warmpool(*hello, **{KEY: ""})).cause.endswith(f"set {KEY}")
    assert f"refuses the key from {KEY}" in (await warmpool(*hello, **{KEY: "another"})).cause
    broken = await warmpool("invoke", "broken", "-A")
    assert broken.cause == f"Secret {space.name}/login does not exist (status 404)"
    assert (await warmpool(*hello, "--path=/?sleep=600")).cause.endswith("did not answer within 5 s")
    assert (await controller.read("/metrics")).text.count(
        'code="200",method="POST",path="/v2/unTapService"} 2.0'
    )


async def test_an_interrupted_call_leaves_no_lease_and_no_waiter(space):
    controller, warmpool = await space.controller(), Warmpool.of(space)
    await space.environment(poolsize=1)
    await space.function(functionTimeout=600)
    await space.warm("python", 1)

    async def interrupt(name, number, during):
        async def shows(wanted):
            return await state(controller, name) == wanted

        async with warmpool.start("invoke", name, "-n", space.name, "--path=/?sleep=600") as process:
            await eventually(lambda: shows(during))
            process.send_signal(number)
            done = await finish(process)
        await eventually(lambda: shows({"leases": 0, "waiting": 0}), 20)
        return done.status, done.err

    for number, status in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 143)):
        assert await interrupt("hello", number, {"leases": 1, "waiting": 0}) == (status, "")

    await space.warm("python", 1)
    space.node.on_load(await space.function("stuck", functionTimeout=600), hold=True)
    assert await interrupt("stuck", signal.SIGINT, {"leases": 0, "waiting": 1}) == (130, "")
    late = await warmpool("invoke", "stuck", "-n", space.name, "--timeout=200ms")
    assert late.cause == f"no pod within 0.2 s; see `warmpool explain stuck -n {space.name}`"
