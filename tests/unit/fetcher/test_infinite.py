"""A pod that takes any number of functions."""

import asyncio
import json
import time

import pytest

from fetcher import loader
from fetcher.cluster import Cluster
from fetcher.runtime import Runtime
from fetcher.scope import Scope
from fetcher.settings import Settings
from hack.waiting import eventually
from shared.protocol import Addressee, Load, Prune
from tests.unit.fetcher.rig import UID, Held, literal, order, tree, zipped

CODE = literal(zipped(("main.py", "x")))


async def test_a_burst_of_loads_is_queued_and_a_caller_may_leave_the_queue(rig):
    await rig.start(WARMPOOL_MULTIPLE_FUNCTIONS="true")
    rig.gate.clear()
    loads = [asyncio.create_task(rig.specialize(order(CODE, filename=f"f{n}"))) for n in range(150)]
    await eventually(lambda: len(rig.loads) >= loader.LOADS_AT_ONCE)
    assert (await rig.specialize(order(CODE, filename="impatient", timeout=1)))[0] == 500
    assert len(rig.loads) == loader.LOADS_AT_ONCE
    rig.gate.set()
    assert await asyncio.gather(*loads) == [(200, "")] * 150
    assert len(rig.loads) == 150


async def test_prune_is_signed_for_its_pod_and_spares_what_was_just_loaded(rig):
    await rig.start(WARMPOOL_MULTIPLE_FUNCTIONS="true", FISSION_FETCHER_KEY="00")
    rig.gate.clear()
    load = asyncio.create_task(rig.specialize(order(CODE, filename="a"), b"\0"))
    await eventually(lambda: rig.loads)
    body = {"podUID": UID, "epoch": 1, "keep": []}
    for sent, key, status in [
        (body, None, 401),
        (body | {"podUID": "b"}, b"\0", 409),
        ({"podUID": UID}, b"\0", 400),
    ]:
        assert (await rig.post("/prune", sent, key))[0] == status
    assert await rig.post("/prune", body, b"\0") == (200, '{"spared":1}')
    rig.gate.set()
    assert await load == (200, "")


async def test_a_pod_with_one_function_is_not_pruned(rig):
    await rig.start()
    assert (await rig.post("/prune", {"podUID": UID, "epoch": 1, "keep": []}))[0] == 400


@pytest.mark.parametrize("restart", [False, True])
async def test_prune_removes_earlier_loads_and_nothing_of_the_runtimes(rig, restart):
    await rig.start_peer()
    settings = Settings(root=str(rig.root), runtime_port=rig.peer_port, multiple_functions=True)
    pod = loader.Loader(settings, Cluster(settings), Runtime(settings))
    began = time.monotonic()
    for name in ("kept", "old", "older"):
        await asyncio.to_thread(pod.obey, Load.read(json.dumps(order(CODE, filename=name))), Scope, "")
    (rig.code.parent / "state.json").touch()
    if restart:
        pod = loader.Loader(settings, Cluster(settings), Runtime(settings))
    before, prune = tree(rig.code.parent), Prune(Addressee(UID, 1), frozenset({"kept", "never-loaded"}))

    assert (pod.prune(prune, began + loader.RECENT).spared, tree(rig.code.parent)) == (2, before)
    assert pod.prune(prune, time.monotonic() + loader.RECENT).spared == 0
    assert tree(rig.code.parent) == ["kept", "kept.tmp", "kept/main.py", "state.json"]


async def test_loads_of_one_function_reach_the_runtime_in_the_order_of_their_arrival(rig):
    def load(archive, filename, function, **options):
        body = order(archive, filename=filename, **options)
        body["LoadReq"]["FunctionMetadata"] = {"uid": function}
        return asyncio.create_task(rig.specialize(body))

    def loaded():
        return [json.loads(body)["filepath"].rpartition("/")[2] for *_, body in rig.loads]

    await rig.start(WARMPOOL_MULTIPLE_FUNCTIONS="true")
    rig.replies = [slow := Held(b"old code")]
    first = load({"url": rig.peer}, "first", "f")
    await slow.began.wait()
    impatient, last = load(CODE, "impatient", "f", timeout=1), load(CODE, "last", "f")
    assert await load(CODE, "other", "g") == (200, "")
    assert (await impatient)[0] == 500
    assert loaded() == ["other"]
    slow.go.set()
    assert await asyncio.gather(first, last) == [(200, "")] * 2
    assert loaded() == ["other", "first", "last"]
