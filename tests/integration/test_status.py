"""`warmpool status`, and what all the commands share: finding the controller, and failing in one line."""

import asyncio
import json
import re
import signal

import yaml

from hack import manifests
from hack.process import free_port
from hack.waiting import eventually
from shared import labels
from tests.command import Warmpool, finish


async def test_status_shows_pools_and_functions(space):
    controller, warmpool = await space.controller("--idle-timeout=1h"), Warmpool.of(space)
    await eventually(lambda: controller.logged("leading"))
    empty = await warmpool("status", "-n", space.name)
    assert f"No Functions in namespace {space.name}." in empty.out

    await space.environment(poolsize=2)
    busy, resting = await space.function("busy"), await space.function("resting")
    await space.function("unused")
    await space.function("broken", secrets=["absent"])
    await controller.call(resting)
    addresses = [await controller.get(busy), await controller.get(busy)]
    await space.api.create(manifests.pod_event(space.node.pod(addresses[0]).manifest, "WsConnectionStarted"))
    await space.warm("python", 2)

    async def settled():
        done = await warmpool("status", "-n", space.name)
        assert (done.row("busy")["WEBSOCKETS"], done.row("python")["READY"]) == ("1", "2")
        return done

    done = await eventually(settled)
    assert "\x1b" not in done.out and "NAMESPACE" not in done.out
    pool = done.row("python")
    assert re.fullmatch(r"[0-9.]+m?s", pool.pop("REFILL"))
    assert pool == {"ENVIRONMENT": "python", "READY": "2", "WANTED": "2", "WAITING": "0", "STATE": "ready"}
    assert list(done.row("busy").values()) == [
        "busy",
        "2",
        "2",
        "1",
        "0",
        "0",
        "-",
        "0",
        "-",
        "2",
        "-",
        "warm",
    ]
    assert list(done.row("unused").values()) == [
        "unused",
        "0",
        "0",
        "0",
        "0",
        "0",
        "-",
        "0",
        "-",
        "0",
        "-",
        "cold",
    ]
    assert re.fullmatch(r"5[0-9]m[0-9]{2}s", done.row("resting")["REAP-IN"])
    assert done.row("broken")["STATE"] == "missing-secret"

    report = (await warmpool("status", "-A", "-ojson")).json()
    assert [item["name"] for item in report["functions"]] == ["broken", "busy", "resting", "unused"]
    assert report["controller"]["leader"] == controller.name
    coloured = (await warmpool.on_terminal("status", "-A")).out
    assert "\x1b[31mmissing-secret" in coloured and space.name in coloured


async def test_the_controller_is_found_by_context_lease_or_url(space, tmp_path):
    other = await space.sibling()
    controller = await space.controller(f"--namespaces={other.name}")
    await space.function("here")
    await other.function("there")
    await eventually(lambda: controller.logged("leading"))
    for lease in await space.api.list("Lease", labels={labels.MANAGED_BY: labels.WARMPOOL}):
        if (namespace := lease["metadata"]["namespace"]) != space.name:  # of an earlier test
            await space.api.delete("Lease", lease["metadata"]["name"], namespace)

    config = yaml.safe_load(space.cluster.kubeconfig.read_text())
    context = config["contexts"][0]["context"]
    config["contexts"].append({"name": "other", "context": context | {"namespace": other.name}})
    context["namespace"] = space.name
    (kubeconfig := tmp_path / "config").write_text(yaml.safe_dump(config))
    warmpool, nowhere = Warmpool(KUBECONFIG=kubeconfig), f"http://127.0.0.1:{free_port()}"

    async def names(command, *flags, **variables):
        report = (await command("status", "-o", "json", *flags, **variables)).json()
        return sorted(item["name"] for item in report["functions"])

    assert await names(warmpool) == ["here"]
    assert await names(warmpool, "--context=other", WARMPOOL_URL=nowhere) == ["there"]
    assert await names(Warmpool(), f"--kubeconfig={kubeconfig}", "-A") == ["here", "there"]
    assert await names(Warmpool(), "-n", other.name, WARMPOOL_URL=controller.url) == ["there"]
    assert "does not watch namespace elsewhere" in (await warmpool("status", "-n", "elsewhere")).cause

    metadata = {"labels": {labels.MANAGED_BY: labels.WARMPOOL}, "annotations": {labels.ADDRESS: "pod:8888"}}
    await other.create("Lease", "warmpool", metadata=metadata, spec={"holderIdentity": "gone_1234"})
    assert "choose with --controller-namespace" in (await warmpool("status")).cause
    stale = await warmpool("status", f"--controller-namespace={other.name}")
    assert stale.cause == f"cannot forward to pod {other.name}/gone: it does not exist"


async def test_missing_rights_are_named(space):
    await space.create("ServiceAccount", "viewer")
    proxy = await space.proxy(await space.cluster.token(space.name, "viewer"))
    refused = await Warmpool(KUBECONFIG=proxy.kubeconfig)("status")
    assert 'cannot list resource "leases"' in refused.cause and 'namespace "warmpool"' in refused.cause


async def test_watch_shows_changes_and_outlasts_a_change_of_leader(space):
    first, warmpool = await space.controller(), Warmpool.of(space)
    await eventually(lambda: first.logged("leading"))
    flags = ("status", "-n", space.name, "--watch", "--interval=100ms")

    async with warmpool.start(*flags, "-o", "json") as piped, warmpool.terminal(*flags) as (live, screen):

        async def until(wanted):
            async with asyncio.timeout(60):
                while not wanted(json.loads(await piped.stdout.readline())):
                    pass

        await until(lambda report: report["functions"] == [])
        await eventually(lambda: "No Functions" in screen())
        await space.function("newcomer")
        await until(lambda report: report["functions"])
        await eventually(lambda: "newcomer" in screen())

        await first.stop()
        assert b"trying again" in await asyncio.wait_for(piped.stderr.readline(), 60)
        second = await space.controller()
        await until(lambda report: report["controller"]["leader"] == second.name)

        for process in (piped, live):
            process.send_signal(signal.SIGINT)
            done = await finish(process)
            assert done.status == 130 and "Traceback" not in done.err
        assert screen().count("\x1b[?25l") == screen().count("\x1b[?25h") == 1  # the cursor is back
