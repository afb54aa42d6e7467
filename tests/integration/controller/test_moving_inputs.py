"""Inputs that change with no edit of the Function or its Package: tags, URLs and deleted Secrets."""

import pytest
from aiohttp import web

from hack import manifests, registry
from hack.local.listener import Listener
from hack.process import free_port
from hack.waiting import eventually
from tests.integration.controller.helpers import QUICK, deleted, refusal, specialized, status, stays, until


def code(text):
    return f"def main():\n    return {text!r}\n"


@pytest.fixture
async def url():
    """Gives a call that publishes code, and returns the same `spec.deployment` each time."""
    published, port = [], free_port()

    async def download(request):
        return web.Response(body=manifests.archive({"main.py": published[-1]}))

    async def publish(text):
        published.append(text)
        return {"type": "url", "url": f"http://127.0.0.1:{port}/latest.zip"}

    listener = Listener(download)
    await listener.open("127.0.0.1", port)
    yield publish
    await listener.close()


@pytest.fixture
async def tag(tmp_path):
    """Likewise."""
    if not registry.installed():
        pytest.skip("docker-registry is not installed")
    async with registry.Registry.running(tmp_path) as images:

        async def publish(text):
            await images.push("hello:latest", registry.layer({"main.py": text.encode()}))
            return {"type": "oci", "oci": {"image": f"{images.host}/hello:latest"}}

        yield publish


async def comes_to_be_one_program(space, publish):
    await space.environment(real=True, poolsize=1, terminationGracePeriod=0)
    controller = await space.controller(*QUICK)
    await space.create("ServiceAccount", "fission-fetcher")
    await space.package("hello", deployment=await publish(code("first")))
    function = await space.function(code=None, concurrency=2)
    old = await controller.get(function)  # and keeps its lease, so that the next call needs another pod
    assert (await controller.invoke(function, old)).text == "first"
    assert (await status(controller, function))["rollout"]["movable"]

    await publish(code("second"))
    assert (await controller.call(function)).text == "second"
    await controller.untap(function, old)
    await deleted(space, old)
    assert (await controller.call(function)).text == "second"


async def test_a_url_that_gives_other_code_replaces_the_older_pods(space, url):
    await comes_to_be_one_program(space, url)


async def test_so_does_a_tag_that_has_moved(space, tag):
    await comes_to_be_one_program(space, tag)


async def test_a_deleted_secret_is_withdrawn_unless_it_is_soon_made_again(space):
    await space.environment()
    flags = ("--rollout=safe", "--probation=500ms", "--deleted-secret-grace=2s")
    controller = await space.controller(*QUICK, *flags)
    await space.create("Secret", "login", stringData={"password": "1"})
    function = await space.function(secrets=["login"])
    await specialized(space, controller, function)

    async def has(password):
        reply = await controller.call(function)
        return reply.json()["secrets"] == {"login": {"password": password}} and reply.address

    await space.delete("Secret", "login")
    await until(controller, function, lambda found: not found["rollout"]["revision"])
    assert await has("1")
    await space.create("Secret", "login", stringData={"password": "2"})
    address = await eventually(lambda: has("2"))
    await stays(space, address, 2.2)

    await space.delete("Secret", "login")
    await stays(space, address, 1)
    await deleted(space, address)
    assert "login does not exist" in (await refusal(controller.get(function))).text
