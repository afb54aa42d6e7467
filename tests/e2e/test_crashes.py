"""A function is broken in each way, and its owner finds the cause and the log with the commands."""

import asyncio
import contextlib

import aiohttp
import pytest
import yaml

from hack import manifests
from hack.router import Refused, Router
from hack.waiting import eventually
from tests.command import Warmpool

WORDS = "my last words: hunter2"
PRINT = f"print({WORDS!r}, flush=True)"
EXIT, HOG = "import os; os._exit(3)", "hog = [bytearray(b'x' * 2**20) for _ in range(1000)]"
KILLED = "killed for memory at its limit of 100Mi (OOMKilled, exit code 137)"
# The code, what `explain` says of it, a word of its advice, and the reason of its Event
BROKEN = {
    "exits": (f"def main():\n    {PRINT}; {EXIT}", "exited with code 3", "--previous", "Crashed"),
    "hogs": (f"def main():\n    {PRINT}; {HOG}", KILLED, "limits.memory", "OutOfMemory"),
    "exits-loading": (f"{PRINT}; {EXIT}", "crashed while it loaded", "--previous", "Crashed"),
    "hogs-loading": (f"{PRINT}; {HOG}", KILLED, "limits.memory", "OutOfMemory"),
    "raises": (f"{PRINT}; import nothing", "No module named 'nothing'", "entry point", "LoadFailed"),
}


@pytest.fixture
async def warmpool(release, space):
    await space.environment(poolsize=3, terminationGracePeriod=1, resources={"limits": {"memory": "100Mi"}})
    return Warmpool(KUBECONFIG=release.node.kubeconfig)


async def break_it(release, space, name):
    function = await space.function(name, code=BROKEN[name][0])
    with contextlib.suppress(Refused, aiohttp.ClientError):
        await Router.invoke(release.router, function, await Router.get(release.router, function))
    return function


async def explained(warmpool, name, *texts):
    async def said():
        page = (await warmpool("explain", name)).out
        assert [text for text in texts if text not in page] == [], page
        return page

    return await eventually(said, interval=1)


async def test_each_failure_leaves_its_cause_and_its_log_even_to_the_next_leader(release, space, warmpool):
    for name in BROKEN:
        await break_it(release, space, name)
    for name, (_, cause, advice, reason) in BROKEN.items():
        assert "Blocked by:    nothing\n" not in await explained(warmpool, name, cause, advice, WORDS)
        assert any(cause in event["message"] for event in await eventually(lambda r=reason: space.events(r)))
        previous = await warmpool("logs", name, "--previous")
        assert previous.status == 0 and WORDS in previous.raw.decode() and cause in previous.err

    public = [(await release.router.read(path)).text for path in ("/v2/status", "/metrics")]
    assert "hunter2" not in str([public, await space.events(), await space.pods()])

    await release.run("kubectl delete pods -n warmpool -l app.kubernetes.io/component=controller")
    for name, (_, cause, *_) in BROKEN.items():
        await explained(warmpool, name, cause, WORDS)
    assert (await warmpool("status")).row("raises")["STATE"] in ("failing", "load-failed")

    await space.patch("Package", "raises", {"spec": {"deployment": manifests.literal(manifests.HELLO)}})
    await eventually(lambda: invoked(warmpool, "raises"), interval=1)
    assert "nothing'" not in await explained(warmpool, "raises", "Last error:    none")


async def invoked(warmpool, name):
    return (await warmpool("invoke", name)).out


async def test_someone_who_may_not_read_pod_logs_gets_the_cause_and_no_line(
    release, space, warmpool, tmp_path
):
    await break_it(release, space, "exits")
    await explained(warmpool, "exits", WORDS)
    for command in (
        "create serviceaccount onlooker",
        "create clusterrole onlooker --verb=get,list,create --resource=pods,pods/portforward,leases"
        ",functions",
        "create clusterrolebinding onlooker --clusterrole=onlooker --serviceaccount=default:onlooker",
    ):
        await release.run(f"kubectl {command}")
    config = yaml.safe_load(release.node.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": (await release.run("kubectl create token onlooker")).strip()}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    onlooker = Warmpool(KUBECONFIG=tmp_path / "config")

    assert "hunter2" not in await explained(onlooker, "exits", "exited with code 3", 'resource "pods/log"')
    refused = await onlooker("logs", "exits")
    assert refused.status == 1 and not refused.raw and "forbidden" in refused.err


async def test_logs_cover_every_pod_and_follow_new_ones(release, space, warmpool):
    code = "def main(request):\n    print('said', request.query['word'], '\\x1b[2J', flush=True)"
    function = await space.function(code=code)
    assert "has no log" in (await warmpool("logs", "hello")).cause

    async def say_in_a_new_pod(word):
        await Router.invoke(
            release.router, function, await Router.get(release.router, function), f"/?word={word}"
        )

    async def both():
        lines = [line for line in (await warmpool("logs", "hello")).out.splitlines() if "said" in line]
        return len({line.split()[0] for line in lines}) == 2 and all(
            line.endswith("\\x1b[2J") for line in lines
        )

    await say_in_a_new_pod("one"), await say_in_a_new_pod("two")
    await eventually(both)
    async with warmpool.start("logs", "hello", "-f") as process, asyncio.timeout(60):
        await process.stdout.readuntil(b"said two")
        await say_in_a_new_pod("three")
        await process.stdout.readuntil(b"said three")
