"""Fission's CLI, on functions that warmpool serves."""

import json

import pytest

from hack.fission import NAMESPACE
from hack.waiting import eventually
from shared import labels
from tests.compat.site import CODE


async def create(site, tmp_path, name):
    (file := tmp_path / "main.py").write_text(CODE)
    await site.cli("function", "create", f"--name={name}", f"--env={await site.pool()}", f"--code={file}")
    await site.route(name)


async def test_pods_lists_our_pod(site, tmp_path):
    await site.configure()
    await create(site, tmp_path, "listed")
    pod = (await site.call("listed"))["pod"]
    await site.holding("listed", 0)  # its labels are written after the answer
    (row,) = (await site.cli("function", "pods", "--name=listed")).splitlines()[1:]
    assert row.split()[:4] == [pod, "default", "2/2", "Running"]


@pytest.mark.since(24)
async def test_wait_sees_our_ready_condition(site, tmp_path):
    await site.configure()
    await create(site, tmp_path, "awaited")
    assert not (await site.get("Function", "awaited")).get("status", {}).get("conditions")
    await site.call("awaited")
    await site.cli("function", "wait", "--name=awaited", "--for=condition=Ready")


async def test_update_straight_after_a_first_call_meets_no_conflict(site, tmp_path):
    await site.configure()
    await create(site, tmp_path, "updated")
    if site.release.has_kind("functionversions"):  # or Fission's own builder manager would cause the conflict
        await site.patch(
            "Function", "updated", {"metadata": {"annotations": {labels.NO_AUTO_FOLLOW: "true"}}}
        )
    for version in range(5):
        await site.call("updated")
        (file := tmp_path / "main.py").write_text(CODE.replace("TEXT", f"v{version}"))
        await site.cli("function", "update", "--name=updated", f"--code={file}")

    async def newest():
        return (await site.call("updated"))["text"] == "v4"

    await eventually(newest, interval=0.3)


async def test_test_prints_the_answer(site, tmp_path):
    """From v1.23 on, only the router's internal port has the route that it calls, and it signs nothing."""
    await site.configure(secret="")
    await create(site, tmp_path, "tested")
    env = {}
    if site.release.minor >= 23:
        env["FISSION_ROUTER_URL"] = f"http://{await site.address('router-internal', NAMESPACE)}:8889"
    answer = json.loads(await site.cli("function", "test", "--name=tested", **env))
    assert answer["pod"].startswith("warmpool-")
