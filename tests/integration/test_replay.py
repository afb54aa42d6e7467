"""What Fission's own programs sent (tests/fixtures/fission), sent again to the controller and our fetcher.

The bytes are as recorded, but for the namespace, the UIDs and the addresses, and the signature over those.
"""

import json
import re
import time

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hack import ROOT
from hack.waiting import eventually
from shared import labels, signing
from tests.compat.site import SECRET

FIXTURES = ROOT / "tests/fixtures/fission"


def each(name):
    files = sorted(FIXTURES.glob(f"*/{name}.json"))
    assert files, f"nothing was recorded as {name}"
    recordings = [pytest.param(json.loads(file.read_text()), id=file.parent.name) for file in files]
    return pytest.mark.parametrize("recording", recordings)


class Replay:
    def __init__(self, space):
        self._space = space
        self._swaps = {'"namespace":"default"': f'"namespace":"{space.name}"'}

    def adapt(self, text):
        return re.sub("|".join(map(re.escape, self._swaps)), lambda found: self._swaps[found[0]], text)

    async def function(self, exchange):
        """Makes the Function that an address call is about."""
        old = json.loads(self.adapt(exchange["body"]))
        name, spec = old["metadata"]["name"], old["spec"]
        await self._space.environment(spec["environment"]["name"])
        await self._space.package(spec["package"]["packageref"]["name"], spec["environment"]["name"])
        new = await self._space.create("Function", name, spec=spec)
        for step in range(old["metadata"]["generation"] - 1):
            new = await self._space.patch("Function", name, {"spec": {"functionTimeout": 100 + step}})
        self._swaps[old["metadata"]["uid"]] = new["metadata"]["uid"]
        return new

    async def send(self, controller, exchange):
        headers = {k: v for k, v in exchange["headers"].items() if not k.startswith("X-Fission-Auth-")}
        reply = await controller.post(
            exchange["path"], self.adapt(exchange["body"]).encode(), headers=headers
        )
        assert reply.status == exchange["status"], reply.text
        if exchange["reply"]:
            self._swaps[exchange["reply"]] = reply.text
        return reply.text


def secret_of(recording):
    return SECRET if signing.SIGNATURE in recording[0]["headers"] else ""


@pytest.mark.parametrize(
    ("name", "scope"),
    [
        ("router-lease", ["executor"]),
        ("router-data-plane", ["executor"]),
        ("executor-specialize", ["fetcher"]),
        ("fetcher-download", ["storagesvc", "default"]),
    ],
)
def test_we_sign_as_fission_does(name, scope):
    key = signing.derive(SECRET.encode(), *scope)
    recording = json.loads((FIXTURES / "v1.27.0" / f"{name}.json").read_text())
    assert recording
    for exchange in recording:
        request, headers = (
            (exchange["method"], exchange["path"], exchange["body"].encode()),
            exchange["headers"],
        )
        then = int(headers[signing.TIMESTAMP])
        assert signing.sign(key, *request, then).items() <= headers.items()
        assert signing.verify([key], *request, headers, then)


@each("router-lease")
async def test_an_untap_frees_the_only_pod_for_the_next_call(space, recording):
    controller, replay = await space.controller(secret=secret_of(recording)), Replay(space)
    fn = await replay.function(recording[0])
    assert fn["spec"]["concurrency"] == 1

    cold, _, warm, _ = [await replay.send(controller, exchange) for exchange in recording]

    assert cold == warm == space.node.pod(cold).address
    assert (await controller.invoke(fn, warm)).json()["uid"] == fn["metadata"]["uid"]


@each("router-data-plane")
async def test_more_capacity_is_another_pod_and_a_tap_keeps_one(space, recording):
    flags = "--function-services", "--idle-timeout=5s", "--reaper-interval=100ms"
    controller, replay = await space.controller(*flags, secret=secret_of(recording)), Replay(space)
    get, ensure, tap = recording
    fn = await replay.function(get)
    await space.warm("example", 2)
    tapped, silent = [await replay.send(controller, exchange) for exchange in (get, ensure)]
    assert tapped != silent
    (record,) = (x for x in json.loads(tap["body"]) if x["ServiceURL"].endswith(get["reply"]))
    tap = tap | {"body": json.dumps([record], separators=(",", ":"))}  # the batch also named other pods

    async def served():
        return {f"{pod['status']['podIP']}:8888" for pod in await space.pods(f"{labels.SERVED}=true")}

    async def both():
        return await served() == {tapped, silent}

    await eventually(both)
    for address in (tapped, silent):  # in this order, the tapped pod would be the first to fall idle
        await controller.untap(fn, address)

    async def one_is_left():
        await replay.send(controller, tap)
        return silent not in await served()

    await eventually(one_is_left, interval=0.2)
    assert await served() == {tapped}


@each("router-newdeploy")
async def test_newdeploy_calls_are_forwarded(space, recording):
    received, secret = [], secret_of(recording)

    async def executor(request):
        body, key = await request.read(), signing.derive(secret.encode(), "executor")
        signed = signing.verify([key], request.method, request.raw_path, body, request.headers, time.time())
        received.append((request.path, json.loads(body), signed))
        return web.Response(text=next(x["reply"] for x in recording if x["path"] == request.path))

    async with RawTestServer(executor) as stock:
        controller = await space.controller(f"--forward-url={stock.make_url('')}", secret=secret)
        replay = Replay(space)
        await replay.function(recording[0])
        assert [await replay.send(controller, x) for x in recording] == [x["reply"] for x in recording]
        await eventually(lambda: len(received) == len(recording))

    assert received == [(x["path"], json.loads(replay.adapt(x["body"])), bool(secret)) for x in recording]


@each("executor-specialize")
async def test_we_ask_a_fetcher_as_fission_does(space, recording):
    controller = await space.controller()
    await space.environment()
    await space.create("Secret", "shared")
    fn = await space.function("reader", secrets=["shared"])
    await controller.call(fn)

    ours = json.loads(space.node.loads(fn)[0].body)
    theirs = json.loads(Replay(space).adapt(recording[0]["body"]))

    def meaning(body):
        """As Go reads it, where a missing key is an empty one."""
        fetch, load = dict(body["FetchReq"]), dict(body["LoadReq"])
        for part, key in ((fetch, "package"), (load, "FunctionMetadata")):
            part[key] = part[key]["namespace"], part[key]["name"]
        return [{key: value for key, value in part.items() if value} for part in (fetch, load)]

    assert meaning(ours) == meaning(theirs)


@each("executor-specialize")
async def test_our_fetcher_loads_what_fissions_executor_asks_for(space, recording):
    await space.controller()
    await space.environment(real=True, poolsize=1)
    await space.create("Secret", "shared")
    await space.package("reader", code="def main():\n    return 'loaded'\n")
    (pod,) = await space.warm(size=1)

    (exchange,), host = recording, pod["status"]["podIP"]
    body = Replay(space).adapt(exchange["body"])
    async with aiohttp.ClientSession(raise_for_status=True) as http:
        await http.post(f"http://{host}:8000{exchange['path']}", data=body, headers=exchange["headers"])
        assert await (await http.get(f"http://{host}:8888/")).text() == "loaded"


@each("fetcher-events")
async def test_a_fetchers_events_keep_a_pod_and_then_end_it(space, recording):
    controller = await space.controller("--reaper-interval=100ms")
    await space.environment()
    socket, plain = [await space.function(name, idletimeout=1) for name in ("socket", "plain")]
    pod = space.node.pod(address := await controller.get(socket))

    async def report(reason):
        event = next(event for event in recording if event["reason"] == reason)
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        about = {**event["involvedObject"], "name": pod.name, "namespace": space.name, "uid": pod.uid}
        name = f"{pod.name}.{time.time_ns():x}"
        assert re.fullmatch(rf"{event['involvedObject']['name']}\.[0-9a-f]{{16}}", event["metadata"]["name"])
        changes = {"involvedObject": about, "firstTimestamp": now, "lastTimestamp": now}
        await space.api.create(event | changes | {"metadata": {"name": name, "namespace": space.name}})

    await report("WsConnectionStarted")
    await eventually(lambda: labels.WEBSOCKET in pod.manifest["metadata"]["annotations"])
    await controller.untap(socket, address)
    later = space.node.pod((await controller.call(plain)).address)
    await eventually(lambda: later.deleted)
    assert not pod.deleted

    await report("NoActiveConnections")
    await eventually(lambda: pod.deleted)
