"""What a controller asks of the API server while nothing happens."""

import asyncio
from collections import Counter

from controller.leader.function import conditions
from hack.bench.common import ONE_POD, SECRET
from hack.bench.report import Report
from hack.local.cluster import Cluster
from hack.local.proxy import Request
from hack.local.space import Space
from shared import labels


async def run(report: Report, cluster: Cluster) -> None:
    """With a fixed pool, a self-sizing one and a specialized pod, for longer than any default interval."""
    seconds = report.size(62, 10)
    async with Space(cluster) as space:
        controller = await space.controller(secret=SECRET, proxy=True)
        await space.environment(resources={"limits": {"cpu": "1"}})  # a limit has it read the metrics API
        await space.environment("sized", annotations={labels.MIN_SIZE: "2"})
        await controller.call(await space.function(**ONE_POD))
        await asyncio.gather(space.warm(), space.warm("sized"))
        await asyncio.sleep(conditions.QUIET + 2)  # the call's Ready condition is written by then
        controller.proxy.requests.clear()
        await asyncio.sleep(seconds)
        kinds = Counter(map(_kind, controller.proxy.requests))
    for kind, count in kinds.most_common():
        report.line(kind, f"{count} in {seconds} s")
    others = sum(
        count for kind, count in kinds.items() if kind not in ("watches", "the Lease", "the metrics API")
    )
    report.verdict(f"{others} other API requests while idle", "none", not others)


def _kind(request: Request) -> str:
    if request.watch:
        return "watches"
    if request.resource == "leases":
        return "the Lease"
    return "the metrics API" if "metrics.k8s.io" in request.path else f"{request.method} {request.resource}"
