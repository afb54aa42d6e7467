"""`--keep-warm` with the real controller and simulated pods, on the start of a trace, sped up."""

import asyncio
import time

from hack.bench import keep_warm, sped_up, traces
from hack.bench.common import each
from hack.bench.report import Report
from hack.bench.sped_up import SPEED
from hack.bench.traces import Trace
from hack.local.cluster import Cluster
from hack.local.space import Space
from shared.wire import Json

FUNCTIONS, MINUTES, BUDGET = 40, 90, 4


async def run(report: Report, cluster: Cluster) -> None:
    if report.trace is None:
        report.skipped("keep-warm-cluster", "name a file with --trace")
        return
    seconds = 60 * report.size(MINUTES, 10)
    early = ([at for at in calls if at < seconds] for calls in traces.read(report.trace).calls)
    trace = Trace(list(filter(None, early))[:FUNCTIONS], seconds)
    cluster.warmpool = sped_up.COMMAND
    budgets = 0, BUDGET
    outcomes = await asyncio.gather(*(_replay(cluster, trace, budget) for budget in budgets))
    for budget, outcome in zip(budgets, outcomes, strict=True):
        for where, found in (("cluster", outcome), ("virtual time", keep_warm.in_core(trace, budget))):
            pods = f"{found.pod_seconds / seconds:.1f} pods"
            report.line(
                f"--keep-warm {budget}, {where}", f"{found.cold_starts} cold starts, {pods}  {found.note}"
            )


async def _replay(cluster: Cluster, trace: Trace, budget: int) -> keep_warm.Outcome:
    async with Space(cluster) as space:
        times = f"--idle-timeout={120 / SPEED}s", f"--reaper-interval={5 / SPEED}s"
        controller = await space.controller(f"--keep-warm={budget}", "--refresh-rate=20", *times)
        await space.environment(poolsize=5)
        functions = await each(range(len(trace.calls)), lambda n: space.function(f"f{n}", requestsPerPod=9))
        await space.warm(size=5)
        began = time.monotonic()

        async def call(function: Json, calls: list[float]) -> None:
            for at in calls:
                await asyncio.sleep(began + at / SPEED - time.monotonic())
                await controller.untap(function, await controller.get(function))

        await asyncio.gather(*map(call, functions, trace.calls))
        found = (await controller.read("/v2/status")).json()["functions"]
        ahead = len(controller.logged("loaded ahead"))
    pod_seconds = SPEED * sum(function["usage"]["podSeconds"] for function in found)
    return keep_warm.Outcome(sum(item["coldStarts"] for item in found), pod_seconds, f"{ahead} loads ahead")
