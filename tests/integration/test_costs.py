"""What pods reserve, and which Environment's calls were slow or refused."""

import asyncio

from prometheus_client.parser import text_string_to_metric_families

from hack.waiting import eventually
from shared import labels
from tests.command import Warmpool


async def test_status_shows_what_each_use_reserves_for_each_pool_and_in_all(space):
    controller = await space.controller()
    await space.environment("large", resources={"requests": {"cpu": "490m", "memory": "480Mi"}})
    await space.environment("small", poolsize=1)
    await space.function("kept", "large", annotations={labels.PROVISIONED: "1"})
    leaving = await space.function("leaving", "small")
    await controller.get(leaving), await space.delete("Function", leaving)

    async def shown():
        tables = (await Warmpool.of(space)("status", "-n", space.name)).out.split("\n\n")
        (table,) = (table for table in tables if table.startswith("RESERVED-BY"))
        assert [[cell.strip() for cell in line.split("   ") if cell] for line in table.splitlines()[1:]] == [
            ["large", "2 pods, 1.0 CPU, 1.0Gi", "1 pod, 500m CPU, 512Mi", "-", "-", "-"],
            ["small", "1 pod, 10m CPU, 32Mi", "-", "-", "-", "1 pod, 10m CPU, 32Mi"],
            ["(all)", "3 pods, 1.0 CPU, 1.0Gi", "1 pod, 500m CPU, 512Mi", "-", "-", "1 pod, 10m CPU, 32Mi"],
        ]
        return True

    await eventually(shown, interval=1)


async def test_delays_refusals_and_retirements_name_their_environment_and_go_with_it(space):
    controller = await space.controller()
    await space.environment(poolsize=1)
    once = await space.function("once", onceOnly=True)
    queued = await space.function("queued", concurrency=1, annotations={labels.QUEUE: "1"})
    await asyncio.gather(*(controller.call(once) for _ in range(4)))
    address = await controller.get(queued)
    calls = [asyncio.create_task(controller.post("/v2/getServiceForFunction", queued)) for _ in range(2)]
    await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    await controller.untap(queued, address)
    assert sorted(reply.status for reply in await asyncio.gather(*calls)) == [200, 429]

    async def series():
        families = text_string_to_metric_families((await controller.read("/metrics")).text)
        samples = (
            s for family in families for s in family.samples if s.labels.get("environment_name") == "python"
        )
        return {
            (s.name, s.labels.get("phase") or s.labels.get("cause") or s.labels.get("reason")): s.value
            for s in samples
        }

    assert (await series()).items() >= {
        ("warmpool_pool_delay_seconds_count", "load"): 5,
        ("warmpool_pool_delay_seconds_count", "queue"): 1,
        ("warmpool_pool_refusals_total", "concurrency"): 1,
        ("warmpool_pool_retired_pods_total", "once-only"): 4,
    }.items()
    assert f"would suit {space.name}/python" in (await Warmpool.of(space)("status", "-n", space.name)).out
    await space.delete("Environment", "python")

    async def gone():
        return not await series()

    await eventually(gone)
