"""Loading ahead of calls, for a function that takes 2 s to load: each feature beside the same without it."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from hack import manifests
from hack.bench.common import as_routed, each, timed
from hack.bench.edits import LOAD
from hack.bench.executors import Executor, StockFission, Warmpool
from hack.bench.report import Report
from hack.fission import Release
from hack.local.cluster import Cluster
from hack.local.space import Space
from hack.namespace import is_ready
from hack.router import Router
from hack.waiting import eventually
from shared import labels
from shared.errors import UserError
from shared.wire import Json

POOL = 3
POD_START = 2.0  # seconds until a new pod is ready
WAITED = LOAD / 4  # a slower answer counts as having waited for a load; a warm one takes milliseconds
WORK = 1.0  # seconds that a call holds its pod
HEADROOM = 3
SPACING = 1.0  # between ordinary cold starts, so that they take two of the pool's pods at most


@dataclass
class Site:
    """A namespace with a full pool, and an executor that serves it."""

    space: Space
    router: Router

    async def slow_function(self, name: str, **spec: Any) -> Json:
        function = await self.space.function(name, **spec)
        self.space.node.on_load(function, delay=LOAD)
        return function

    async def call(self, function: Json, work: float = 0) -> float:
        """Gives the seconds until it had an address."""
        seconds, address = await timed(self.router.get(as_routed(function)))
        reply = await self.router.invoke(function, address, f"/?sleep={work}")
        await self.router.untap(as_routed(function), address)
        if reply.status != 200:
            raise UserError(f"{address} answers {reply.status}: {reply.text[:200]}")
        return seconds

    def loaded_pods(self) -> int:
        return sum(bool(pod.loads) and not pod.deleted for pod in self.space.node.pods(self.space.name))


@contextlib.asynccontextmanager
async def _site(cluster: Cluster, executor: Executor) -> AsyncIterator[Site]:
    async with Space(cluster) as space:
        await space.environment(poolsize=POOL, terminationGracePeriod=1)
        async with executor.serving(space) as router:
            await eventually(
                lambda: sum(is_ready(pod.manifest) for pod in space.node.pods(space.name)) >= POOL
            )
            space.node.hold_readiness(space.name, delay=POD_START)
            yield Site(space, router)


async def run(report: Report, cluster: Cluster) -> None:
    report.line("pods", f"a pool of {POOL}; each is ready in {POD_START:g} s, and loads in {LOAD:g} s")
    await cluster.api.create(manifests.crd("TimeTrigger"))
    await _provisioning_beside_callers(report, cluster)
    await _timers(report, cluster)
    await _ramps(report, cluster)
    await _windows(report, cluster)


def _at(unix_time: int) -> str:
    """A cron schedule that fires then."""
    return datetime.fromtimestamp(unix_time, UTC).strftime("%S %M %H * * *")


async def _windows(report: Report, cluster: Cluster) -> None:
    pods = report.size(20, 5)
    sides: dict[str, tuple[Executor, bool]] = {
        "provisioned": (Warmpool(), True),
        "without": (Warmpool(), False),
    }
    try:
        release = Release.find()
        if "provisionedConcurrency" not in (release.crds / "fission.io_functions.yaml").read_text():
            raise UserError(f"Fission {release.tag} has no provisioned concurrency; its main branch has")
        stock = StockFission(release, {"EXECUTOR_PROVISIONED_CONCURRENCY_ENABLED": "true"})
        await stock.install_crds(cluster)
        sides[f"provisioned by {stock.name}"] = stock, True
    except UserError as reason:
        report.skipped("ahead, the comparison with Fission", str(reason))

    async def window(executor: Executor, provisioned: bool) -> Sequence[float]:
        async with _site(cluster, executor) as site:
            opens = int(time.time()) + 40
            windows = [{"name": "peak", "start": _at(opens), "duration": "10m", "target": pods}]
            spec = {"provisionedConcurrency": {"target": 1, "windows": windows}} if provisioned else {}
            await site.slow_function("peak", **spec)
            await asyncio.sleep(opens - time.time())
            function = await site.space.get("Function", "peak")
            return await asyncio.gather(*(site.call(function, work=30 * WORK) for _ in range(pods)))

    # Each call keeps its pod until all have one, so the sides can wait for their windows together.
    outcomes = await asyncio.gather(*(window(*side) for side in sides.values()))
    for name, waits in zip(sides, outcomes, strict=True):
        report.line(f"{pods} calls as a window opens, {name}", _waits(waits))
    waited = _waited(outcomes[0])
    report.verdict(f"at a window's first second, {waited} of {pods} calls wait", "none", not waited)


async def _ramps(report: Report, cluster: Cluster) -> None:
    callers, seconds = report.size((20, 60), (5, 15))
    waited = {}
    for headroom in (0, HEADROOM):
        async with _site(cluster, Warmpool()) as site:
            function = await site.slow_function("ramp", annotations={labels.HEADROOM: str(headroom)})
            waits, pod_seconds = await _ramp(site, function, callers, seconds)
        waited[headroom] = _waited(waits)
        report.line(
            f"1 to {callers} callers, headroom {headroom}", f"{_waits(waits)}; {pod_seconds:.0f} pod-seconds"
        )
    measure = f"on a ramp, {waited[HEADROOM]} calls wait with headroom and {waited[0]} without"
    report.verdict(measure, "at least 10 times fewer", waited[0] > 0 and 10 * waited[HEADROOM] <= waited[0])


async def _ramp(site: Site, function: Json, callers: int, seconds: float) -> tuple[list[float], float]:
    """From one caller who is at it already. Also gives the seconds for which pods held the function."""
    settled = time.monotonic() + 2 * (LOAD + POD_START)
    while time.monotonic() < settled:
        await site.call(function, WORK)
    waits, pod_seconds, end = list[float](), 0.0, time.monotonic() + seconds + 2 * LOAD

    async def caller(number: int) -> None:
        await asyncio.sleep(number * seconds / (callers - 1))
        while time.monotonic() < end:
            waits.append(await site.call(function, WORK))

    async with asyncio.TaskGroup() as tasks:
        for number in range(callers):
            tasks.create_task(caller(number))
        while (before := time.monotonic()) < end:
            await asyncio.sleep(0.1)
            pod_seconds += site.loaded_pods() * (time.monotonic() - before)
    return waits, pod_seconds


async def _timers(report: Report, cluster: Cluster) -> None:
    """We play Fission's timer: we call each function at its trigger's time."""
    count, first = report.size(9, 3), int(time.time()) + 25

    async def fire(site: Site, number: int, trigger: bool) -> tuple[float, float]:
        function, fires = (
            await site.slow_function(f"{'timed' if trigger else 'plain'}-{number}"),
            first + 3 * number,
        )
        if trigger:
            await site.space.api.create(manifests.time_trigger(function, _at(fires)))
        await asyncio.sleep(fires + 1.5 * (not trigger) - time.time())
        at_its_time = await site.call(function)
        await asyncio.sleep(1)  # as idle a machine as the first call met
        return at_its_time, await site.call(function)

    async with _site(cluster, Warmpool()) as site:
        calls = await asyncio.gather(
            *(fire(site, n, trigger) for trigger in (True, False) for n in range(count))
        )
    timed_calls, warm = zip(*calls[:count], strict=True)
    without = [seconds for seconds, _ in calls[count:]]
    for name, waits in (
        ("a timer's call", timed_calls),
        ("a warm call", warm),
        ("a call with no timer", without),
    ):
        report.line(name, _waits(waits))
    measure = (
        f"a timer's call: {statistics.median(timed_calls) / statistics.median(warm):.2f} times a warm one"
    )
    met = statistics.median(timed_calls) <= max(warm) and not _waited(timed_calls)
    report.verdict(measure, "none waits, and the median is within the warm calls' range", met)


async def _provisioning_beside_callers(report: Report, cluster: Cluster) -> None:
    """The ordinary functions take as long to load as the provisioned one, or no time at all."""
    pods, samples = report.size((50, 10), (10, 4))
    async with _site(cluster, Warmpool()) as site:

        async def cold_starts(prefix: str) -> list[float]:
            """Slow and instant ones in turns."""
            names = [f"{prefix}-{number}" for number in range(samples)]
            functions = await each(
                enumerate(names),
                lambda turn: (site.space.function if turn[0] % 2 else site.slow_function)(turn[1]),
            )

            async def start(turn: int, function: Json) -> float:
                await asyncio.sleep((turn + 1) * SPACING)
                return await site.call(function)

            return await asyncio.gather(*(start(*turn) for turn in enumerate(functions)))

        usual = await cold_starts("usual")
        await site.space.warm(size=POOL)
        large = await site.slow_function("large", annotations={labels.PROVISIONED: str(pods)})
        began = time.monotonic()
        await eventually(lambda: len(site.space.node.loads(large)) > 1)  # the first loads alone
        during = await cold_starts("during")
        meanwhile = len(site.space.node.loads(large)) - 2
        await eventually(lambda: sum(load.applied for load in site.space.node.loads(large)) >= pods, 120)
    report.line(
        f"{pods} provisioned pods",
        f"ready in {time.monotonic() - began:.0f} s; {meanwhile} begun during the cold starts",
    )
    ratios = []
    for name, part in ((f"a {LOAD:g} s load", slice(0, None, 2)), ("an instant load", slice(1, None, 2))):
        before, after = statistics.median(usual[part]), statistics.median(during[part])
        ratios.append(after / before)
        report.line(
            f"cold start with {name}", f"median {1000 * before:.1f} ms, and {1000 * after:.1f} ms meanwhile"
        )
    measure = f"a cold start while {pods} pods are provisioned: {ratios[0]:.2f} times its usual"
    report.verdict(
        f"{measure} ({ratios[1]:.2f} with an instant load)",
        "at most 1.2, with provisioning under way",
        ratios[0] <= 1.2 and meanwhile >= pods / 4,
    )


def _waited(waits: Sequence[float]) -> int:
    return sum(seconds > WAITED for seconds in waits)


def _waits(waits: Sequence[float]) -> str:
    median, slowest = 1000 * statistics.median(waits), 1000 * max(waits)
    return f"{_waited(waits)} of {len(waits)} waited; median {median:.1f} ms, slowest {slowest:.1f} ms"
