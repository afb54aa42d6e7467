"""Cold starts of real packages on Fission's runtimes, through its router, against its pool manager."""

import asyncio
import contextlib
import itertools
import statistics
from collections.abc import AsyncIterator, Callable, Iterator, Sequence

import aiohttp

from hack import fission
from hack.api import ApiError
from hack.bench import gateway, load, mixed, rates, samples, usage
from hack.bench.common import ONE_POD, SECRET, as_routed, no_new_pods
from hack.bench.gateway import CPU_SHARE, Call, Gateway
from hack.bench.report import Report, in_turns, percentile, spread
from hack.node.cluster import Node
from shared.errors import UserError
from shared.wire import Json

VALUES: Json = {"controller": CPU_SHARE}
SMALL, NODEJS, PYTHON = "small", "nodejs", "python"
# By package: the most of Fission's time that a cold start may take, with nothing staged and staged
TARGETS = {"boto3": (0.5, 0.25), "pandas": (0.5, 0.25), NODEJS: (0.46, None)}
SMALL_TARGET, BURST_TARGET = 0.33, 0.6

Calls = list[list[Call]]  # Fission's, then ours


async def run(report: Report, node: Node) -> None:
    async with gateway.installed(node, VALUES | {"pools": {"stagingBudget": "0"}}) as site:
        await _deploy(report, site)
        async with _part(report, site, "the small function"):
            await _small(report, site)
        for package, (target, _) in TARGETS.items():
            async with _part(report, site, package):
                _compare(report, package, await _one_by_one(report, site, package), target)
        await site.space.delete("Environment", NODEJS)
        async with _part(report, site, "bursts"):
            await _bursts(report, site)
        await site.install_warmpool(VALUES)
        await site.rolled_for_staging()
        for package, (_, staged_target) in TARGETS.items():
            if staged_target:
                async with _part(report, site, f"{package}, staged"):
                    calls = await _one_by_one(report, site, package, staged=True)
                    _compare(report, f"{package}, staged", calls, staged_target)
        for title, measure in (("warm calls", _warm), ("the mixed run", mixed.run)):
            async with _part(report, site, title):
                await measure(report, site)


@contextlib.asynccontextmanager
async def _part(report: Report, site: Gateway, title: str) -> AsyncIterator[None]:
    """One that fails, as when a starved program of Fission's times out, leaves the others to run."""
    before = await site.restarts()
    with _survived(report, title):
        yield
    with _survived(report, f"clearing up after {title}"):
        if restarted := [pod for pod, count in (await site.restarts()).items() if count > before.get(pod, 0)]:
            report.line(f"{title}: not to be trusted", f"{', '.join(restarted)} restarted meanwhile")
        await site.clear()


@contextlib.contextmanager
def _survived(report: Report, title: str) -> Iterator[None]:
    try:
        yield
    except (UserError, ApiError, AssertionError, aiohttp.ClientError, TimeoutError) as error:
        report.skipped(title, f"it failed: {error}")


async def _deploy(report: Report, site: Gateway) -> None:
    await site.space.create("Secret", samples.SECRET, stringData={"word": samples.WORD})
    await site.environment(NODEJS, 0)
    await site.environment(
        PYTHON, 0, builder={"image": fission.load_image(site.node, fission.builder_archive())}
    )
    site.upload(NODEJS, NODEJS, samples.NODEJS)
    await site.literal(SMALL, PYTHON, samples.SMALL)
    async with samples.wheels_served():
        await asyncio.gather(
            *(site.build(name, PYTHON, samples.source(name)) for name in samples.REQUIREMENTS)
        )


async def _small(report: Report, site: Gateway) -> None:
    """Each side's first call opens its connections, and does not count."""
    count = report.size(8, 3)
    await site.resize(PYTHON, count)
    _idle_fetchers(report, "that has staged nothing")
    functions = await site.functions(PYTHON, SMALL, 2 * count, [])
    calls = [each[1:] for each in await _in_turns(site, functions)]
    _verdict(report, SMALL, _ratio(report, SMALL, calls, lambda call: call.seconds), SMALL_TARGET)


def _idle_fetchers(report: Report, which: str) -> None:
    for name, program in (("Fission", b"/fetcher\0"), ("warmpool", b"/warmpool\0fetcher\0")):
        pids = usage.running(program)
        private = [usage.megabytes(pid, "RssAnon") for pid in pids]
        cpu = spread([usage.cpu_seconds(pid) for pid in pids], ".2f")
        report.line(f"idle fetcher, {name}", f"{spread(private, '.1f')} MB private, {cpu} s of CPU")
    size = statistics.median(private)
    report.verdict(f"an idle fetcher {which}: {size:.1f} MB private", "at most 14 MB", size <= 14)


async def _one_by_one(report: Report, site: Gateway, package: str, *, staged: bool = False) -> Calls:
    runtime, count = NODEJS if package == NODEJS else PYTHON, report.size(5, 2)
    functions = await site.functions(runtime, package, 2 * count, [samples.SECRET])
    await site.resize(runtime, count)
    if staged:
        await site.staged(runtime)
        _idle_fetchers(report, f"that has staged {package}")
    return await _in_turns(site, functions)


async def _in_turns(site: Gateway, functions: list[str]) -> Calls:
    calls: dict[gateway.Side, list[Call]] = {side: [] for side in site.sides}
    async with no_new_pods(site.space.api):
        for side in in_turns(site.sides, len(functions) // 2):
            await usage.calm(3)
            calls[side] += await site.sample(side, functions.pop())
    return list(calls.values())


async def _warm(report: Report, site: Gateway) -> None:
    """What a router asks of its executor for each call, by way of the Service."""
    await site.resize(PYTHON, 1)
    jobs = {}
    for side, url in zip(site.sides, (fission.EXECUTOR_URL, gateway.WARMPOOL_URL), strict=True):
        (name,) = await site.functions(PYTHON, SMALL, 1, [], **ONE_POD)
        function = as_routed(await site.space.get("Function", name))
        jobs[f"warm calls, {side.name}"] = load.Job(url, load.Leases([function], SECRET))
    theirs, ours = (await rates.compare(report, jobs)).values()
    ratio = rates.ratio(ours, theirs)
    report.verdict(f"warm calls a second: {ratio:.2f} times Fission's", "at least 1", ratio >= 1)


async def _bursts(report: Report, site: Gateway) -> None:
    """One side at a time, since they share the cores. Refills can wait only in the larger pool."""
    size, repeats = report.size(10, 3), report.size(2, 1)
    for pool in (size, size + 1):
        bursts: dict[gateway.Side, list[Call]] = {side: [] for side in site.sides}
        label = f"{size} at once from a pool of {pool}"
        for side in in_turns(site.sides, repeats):
            await site.resize(PYTHON, pool)
            functions = await site.functions(PYTHON, "boto3", size, [samples.SECRET])
            await usage.calm(30)
            before = usage.busy_seconds()
            samples_of_each = await asyncio.gather(*(site.sample(side, function) for function in functions))
            report.line(
                f"{label}, {side.name}", f"the machine used {usage.busy_seconds() - before:.1f} s of CPU"
            )
            bursts[side] += itertools.chain(*samples_of_each)
            await site.check_room()
            await site.clear()
        _profile(report, label, list(bursts.values()))
        theirs, ours = (
            percentile(report.latency(f"{label}, {side.name}", [[call.seconds for call in calls]]), 99)
            for side, calls in bursts.items()
        )
        _verdict(report, f"{label}, p99", ours / theirs, BURST_TARGET)


def _compare(report: Report, label: str, calls: Calls, target: float) -> None:
    _profile(report, label, calls)
    _verdict(report, label, _ratio(report, label, calls, lambda call: call.seconds), target)


def _profile(report: Report, label: str, calls: Calls) -> None:
    _ratio(report, f"{label}, until its first line", calls, lambda call: call.answer["began"] - call.sent)
    _ratio(report, f"{label}, its imports", calls, lambda call: call.answer["ended"] - call.answer["began"])


def _ratio(
    report: Report, label: str, calls: Sequence[Sequence[Call]], measure: Callable[[Call], float]
) -> float:
    """Prints both sides, and gives our median over Fission's."""
    if not all(calls):
        raise UserError("Fission failed every call")
    theirs, ours = ([1000 * measure(call) for call in side] for side in calls)
    report.line(label, f"Fission {spread(theirs)} ms, warmpool {spread(ours)} ms  n={len(ours)}")
    return statistics.median(ours) / statistics.median(theirs)


def _verdict(report: Report, label: str, ratio: float, target: float) -> None:
    report.verdict(f"{label}: {ratio:.2f} times Fission's", f"at most {target}", ratio <= target)
