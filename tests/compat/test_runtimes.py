"""Fission's Python and Node.js runtimes in our pool pods, beside our fetcher and beside Fission's."""

import asyncio
import secrets

import pytest

from hack import manifests
from hack.fission import NAMESPACE, load_runtimes, runtime_archives
from hack.waiting import consistently, eventually
from shared import labels, signing
from shared.errors import UserError
from tests.compat.recorder import Recorder, keep

# For each runtime: the file, one that reports its pod and a Secret, and one that echoes on a websocket.
SOURCES = {
    "python": (
        "main.py",
        "import os\n"
        "def main():\n"
        "    return {'pod': os.environ['HOSTNAME'], 'word': open('/secrets/default/login/word').read()}\n",
        "import os\n"
        "def main(ws, clients):\n"
        "    while not ws.closed and ws.receive():\n"
        "        ws.send(os.environ['HOSTNAME'])\n",
    ),
    "nodejs": (
        "main.js",
        "const word = require('fs').readFileSync('/secrets/default/login/word', 'utf8');\n"
        "exports.main = async () => ({status: 200, body: {pod: process.env.HOSTNAME, word}});\n",
        "exports.main = (ws, clients) => ws.on('message', () => ws.send(process.env.HOSTNAME));\n",
    ),
}
# How each runtime is told to serve websockets, and to look for open ones every three seconds.
VARIABLES = {"python": {"WSGI_FRAMEWORK": "GEVENT", "TIMEOUT": "3"}, "nodejs": {"TIMEOUT": "3000"}}

each_runtime = pytest.mark.parametrize("runtime", SOURCES)
each_fetcher = pytest.mark.parametrize("fetcher", ["builtin", "fission"])


@pytest.fixture(scope="module")
def runtime_images(node):
    try:
        runtime_archives()
    except UserError as missing:
        pytest.skip(str(missing))
    return load_runtimes(node)


@pytest.fixture
async def pool(site, runtime_images):
    """Returns the idle pod of a new pool, which ends with the test."""
    made = []

    async def start(runtime, fetcher, *, signed=True, websockets=False):
        if fetcher == "fission" and signed and 23 <= site.release.minor < 27:
            pytest.skip("Fission's fetcher takes derived keys only from v1.27 on")
        theirs = {
            "fetcher": {"kind": "fission", "image": site.release.image("fetcher")},
            # Its published image has a user other than root, and ours of it has none.
            "podSpecPatch": {"containers": [{"name": "fetcher", "securityContext": {"runAsUser": 65532}}]},
        }
        await site.configure(**(theirs if fetcher == "fission" else {}), **({} if signed else {"secret": ""}))
        env = [{"name": name, "value": value} for name, value in VARIABLES[runtime].items() if websockets]
        container = {"name": runtime, "env": env}
        made.append(await site.pool(runtime, image=runtime_images[runtime], runtime={"container": container}))
        (pod,) = await site.warm(runtime, 1, timeout=180)
        assert pod["metadata"]["annotations"][labels.FETCHER] == fetcher
        return pod

    yield start
    for name in made:
        await site.delete("Environment", name)

        async def emptied(name=name):
            return not await site.pods(environmentName=name)

        await eventually(emptied)


@each_runtime
@each_fetcher
async def test_an_archive_from_the_storage_service_is_loaded(site, pool, runtime, fetcher, tmp_path):
    pod = await pool(runtime, fetcher)
    await site.api.apply(
        {"kind": "Secret", "metadata": {"name": "login", "namespace": site.name}, "stringData": {"word": "w"}}
    )
    file, code, _ = SOURCES[runtime]
    archive = tmp_path / "code.zip"  # above 256 KiB, so that the CLI uploads it
    archive.write_bytes(manifests.archive({file: code, "padding": secrets.token_hex(200_000)}))
    fn = f"{runtime}-{fetcher}"

    async with (  # from before the Function exists, since its archive may be staged at once
        Recorder(storage := await site.address("storagesvc", NAMESPACE)) as recorder,
        site.diverted(pod["status"]["podIP"], 80, recorder),
    ):
        await site.cli(
            *f"function create --name={fn} --env={runtime} --entrypoint=main.main --secret=login".split(),
            f"--deployarchive={archive}",
        )
        await site.route(fn)
        assert await site.call(fn) == {"pod": pod["metadata"]["name"], "word": "w"}

    (download,) = recorder.seen("/v1/archive")
    assert download.status == 200
    if site.release.minor >= 23:
        assert signing.SIGNATURE in download.headers
        async with site.http.get(f"http://{storage}{download.path}") as unsigned:
            assert unsigned.status == 401
    if (runtime, fetcher) == ("python", "fission"):
        download.reply = ""
        keep(site.release, "fetcher-download", [download])


@pytest.mark.since(23)
async def test_fissions_fetcher_wants_a_signature_even_for_websocket_reports(site, pool):
    pod = await pool("python", "fission")
    for method, path in (("POST", "/specialize"), ("GET", "/wsevent/start")):
        async with site.http.request(method, f"http://{pod['status']['podIP']}:8000{path}") as reply:
            assert reply.status == 401


@each_runtime
@each_fetcher
async def test_a_websocket_outlives_the_idle_timeout(site, pool, runtime, fetcher):
    pod = await pool(runtime, fetcher, signed=fetcher == "builtin", websockets=True)
    name = pod["metadata"]["name"]
    file, _, code = SOURCES[runtime]
    fn = await site.deploy(runtime, {file: code}, idletimeout=3, functionTimeout=5)

    async def untouched():
        meta = (await site.get("Pod", name))["metadata"]
        return "deletionTimestamp" not in meta and labels.LOADED in meta["annotations"]

    async with site.http.ws_connect(f"{site.router}/{fn}") as socket:
        await socket.send_str("who")
        assert await socket.receive_str(timeout=30) == name
        answer = asyncio.create_task(socket.receive_str())  # meanwhile it answers the runtime's pings
        await eventually(untouched)
        await consistently(untouched, 20, interval=0.5)
        await socket.send_str("who")
        assert await answer == name

    await site.gone(name)
    events = [event for event in await site.events() if event["involvedObject"]["name"] == name]
    reports = {event["reason"]: event for event in events if event["source"].get("component") == "fetcher"}
    assert set(reports) == {"WsConnectionStarted", "NoActiveConnections"}
    if (runtime, fetcher) == ("python", "fission"):
        keep(site.release, "fetcher-events", list(reports.values()))
