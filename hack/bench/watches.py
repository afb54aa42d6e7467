"""What it costs to start among many namespaces, and among large objects."""

import asyncio
import base64
import os
from dataclasses import dataclass
from pathlib import Path

from hack.bench import usage
from hack.bench.common import each
from hack.bench.report import Report
from hack.local.cluster import Cluster
from hack.local.space import Space
from hack.waiting import eventually

SETTLE = 5  # seconds after it is ready, for the last watches to begin


@dataclass(frozen=True)
class Cost:
    cpu: float
    peak: float  # MB
    files: int
    failed_watches: int


async def run(report: Report, cluster: Cluster) -> None:
    async with Space(cluster) as space:
        await (await space.controller()).stop()  # a first start compiles bytecode, which would swell the base
        base = await _start(report, space, "one empty namespace")
        await _namespaces(report, space)
        await _config_maps(report, await space.sibling(), base)
        await _packages(report, await space.sibling(), base)


async def _namespaces(report: Report, space: Space) -> None:
    most = report.size(200, 20)
    for count in (most // 2, most):
        names = ",".join(f"tenant-{number}" for number in range(count))
        cost = await _start(report, space, f"{count} listed namespaces", f"--namespaces={names}")
    report.verdict(
        f"{most} namespaces: {cost.cpu:.1f} s of CPU, {cost.peak:.0f} MB, "
        f"{cost.failed_watches} failed watches",
        "at most 10 s and 200 MB, and none",
        cost.cpu <= 10 and cost.peak <= 200 and not cost.failed_watches,
    )


async def _config_maps(report: Report, space: Space, base: Cost) -> None:
    count, data = report.size(120, 12), {"text": base64.b64encode(os.urandom(700_000)).decode()}
    await each(range(count), lambda number: space.create("ConfigMap", f"large-{number}", data=data), 3)
    await _adds(report, space, f"{count} ConfigMaps of 0.9 MB", base, 40)


async def _packages(report: Report, space: Space, base: Cost) -> None:
    count, code = report.size(1000, 40), os.urandom(250_000)
    names = [f"large-{number}" for number in range(count)]
    await each(names, lambda name: _package(space, name, code), 4)
    await _adds(report, space, f"{count:,} unused Packages of 250 KB", base, 50)
    await each(names, lambda name: space.function(name, code=None), 4)
    await _adds(report, space, "the same, each with a Function", base, 120)


async def _package(space: Space, name: str, code: bytes) -> None:
    await space.package(name, code=code)  # the reply is as large, so it is not kept


async def _adds(report: Report, space: Space, what: str, base: Cost, most: int) -> None:
    added = (await _start(report, space, what)).peak - base.peak
    report.verdict(f"{what}: {added:.0f} MB more at the peak", f"at most {most} MB", added <= most)


async def _start(report: Report, space: Space, what: str, *flags: str) -> Cost:
    controller = await space.controller(*flags, ready=False)
    await eventually(controller.ready, 300)
    await asyncio.sleep(SETTLE)
    pid = controller.process.pid
    files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    failed = len(controller.logged("watch failed"))
    cost = Cost(usage.cpu_seconds(pid), usage.megabytes(pid, "VmHWM"), files, failed)
    await controller.stop()
    report.line(what, f"{cost.cpu:.1f} s of CPU, {cost.peak:.0f} MB at the peak, {files:,} open files")
    return cost
