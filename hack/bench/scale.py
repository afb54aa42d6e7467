"""10,000 specialized pods: adoption, memory, the warm path and stalls."""

import asyncio
import statistics

import aiohttp

from hack.bench import load, rates, usage
from hack.bench.common import SECRET
from hack.bench.crowd import Crowd
from hack.bench.report import Report, in_turns, spread
from hack.local.cluster import Cluster
from hack.local.programs import Controller
from hack.local.space import Space
from hack.waiting import eventually
from shared.wire import Json

FEW = 100


async def run(report: Report, cluster: Cluster) -> None:
    many, repeats = report.size(10_000, 1_000), report.size(3, 1)
    async with Space(cluster) as small, Space(cluster) as large:
        few, crowd = await asyncio.gather(Crowd.of_one(small), Crowd.of_one(large))
        await few.grow(FEW)
        await _adoption(report, few, crowd, many, repeats)
        await _serving(report, few, crowd)
        for controller in (*small.controllers, *large.controllers):
            await controller.kill()
        await asyncio.gather(few.disperse(), crowd.disperse())


async def _adoption(report: Report, few: Crowd, crowd: Crowd, many: int, repeats: int) -> None:
    seconds: dict[int, list[float]] = {FEW: [], many // 2: [], many: []}
    for size in (many // 2, many):
        await crowd.grow(size)
        await usage.calm()
        for side in in_turns([few, crowd], repeats):
            seconds[len(side.functions)].append(await side.time_adoption())
    for size, times in seconds.items():
        report.line(f"launch until {size:,} pods are adopted", f"{spread(times, '.2f')} s")
    base, half, full = map(statistics.median, seconds.values())
    report.line(f"adopting {many:,} pods", f"{full:.1f} s, launch included")
    first, whole = (half - base) / (many // 2 - FEW), (full - base) / (many - FEW)
    report.verdict(
        f"a pod adds {1000 * first:.2f} ms up to {many // 2:,}, and {1000 * whole:.2f} ms up to {many:,}",
        "linear, taken as at most 1.25 times",
        whole <= 1.25 * first,
    )


async def _serving(report: Report, few: Crowd, crowd: Crowd) -> None:
    many = len(crowd.functions)
    (baseline, _), (controller, _) = await few.adopt(), await crowd.adopt(proxy=True)
    jobs = {f"warm path, {FEW} pods": few.job(baseline), f"warm path, {many:,} pods": crowd.job(controller)}
    base, runs = (await rates.compare(report, jobs)).values()  # every pod is lent, so every one was adopted
    ratio = rates.ratio(runs, base)
    report.verdict(f"warm path at {many:,} pods: {ratio:.2f} times {FEW} pods", "within 15%", ratio >= 0.85)

    writes = [r for r in controller.proxy.requests if r.method != "GET" and r.resource != "leases"]
    copies = sum(request.name in crowd.names for request in writes)
    report.verdict(
        f"adoption wrote {len(writes)} times, {copies} of them to a specialized pod or its Function",
        "no write per specialized pod",
        not copies and len(writes) < FEW,
    )

    stalls = {"under full load": max(max(run.latencies) for run in runs)}
    async with crowd.answering():
        stalls["during a new list and a scrape"] = await _stall_while_listing(controller, crowd.functions[0])
    report.line(f"slowest answer, {FEW} pods", f"{1000 * max(max(run.latencies) for run in base):.0f} ms")
    for when, stall in stalls.items():
        report.verdict(f"slowest answer {when}: {1000 * stall:.0f} ms", "at most 100 ms", stall <= 0.1)

    report.line(f"controller memory, {FEW} pods", f"{usage.megabytes(baseline.process.pid):.0f} MB")
    peak = usage.megabytes(controller.process.pid, "VmHWM")
    report.verdict(
        f"controller memory at {many:,} pods: {peak:.0f} MB at its peak", "at most 250 MB", peak <= 250
    )


async def _stall_while_listing(controller: Controller, function: Json) -> float:
    """The slowest answer to a call every 2 ms, which no stall of the event loop can much exceed."""
    proxy, probe = controller.proxy, load.Leases([function], SECRET)
    seconds = 10.0
    while True:
        probing = asyncio.create_task(
            load.run(load.Job(controller.url, probe, connections=1, pause=0.002), seconds)
        )
        await asyncio.sleep(2)
        seen, expired = len(proxy.requests), proxy.expire_watches()
        await eventually(lambda: sum(r.watch for r in proxy.requests[seen:]) >= expired, 600)  # noqa: B023
        async with aiohttp.request("GET", f"{controller.url}/metrics", raise_for_status=True) as scrape:
            async for _ in scrape.content.iter_any():
                pass
        covered = not probing.done()
        latencies = (await probing).latencies
        if covered:
            return max(latencies)
        seconds *= 2
