"""Cold starts of real packages on Fission's runtimes, through its router, against its pool manager.

A large function tells when its first line ran and when its imports ended. The first is taken as the moment
when its files were in place, and the time between the two as the runtime's own load.
"""

import asyncio
import contextlib
import statistics
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace

from hack.bench import gateway, samples, usage
from hack.bench.common import no_new_pods
from hack.bench.gateway import Call, Gateway
from hack.bench.report import Report, in_turns, percentile, spread
from hack.bench.versus import CPU_SHARE
from hack.node.cluster import Node
from shared.errors import UserError
from shared.wire import Json

SINGLE: Json = {"controller": {"replicas": 1, **CPU_SHARE}, "webhook": {"replicas": 1}}  # as Fission runs
SMALL = "small"
Calls = list[list[Call]]  # Fission's, then ours


async def run(report: Report, node: Node) -> None:
    turns = report.size(9, 2)
    pools = {"python": report.size(10, 3), "nodejs": turns}
    async with gateway.installed(node, SINGLE | {"pools": {"stagingBudget": "0"}}) as site:
        await _deploy(report, site, pools)
        _idle_fetchers(report)
        await _small(report, site, pools["python"])
        await site.filled("python", pools["python"])
        for sample in samples.LARGE:
            _unstaged(report, sample.runtime, await _one_by_one(site, sample.runtime, turns))
        for refills in (False, True):
            await _bursts(report, site, pools["python"], refills=refills)
        await site.install_warmpool(SINGLE)
        await site.rolled_for_staging()
        for runtime, size in pools.items():
            await site.filled(runtime, size)
            _staged(report, runtime, await _one_by_one(site, runtime, turns, staged=True))


async def _deploy(report: Report, site: Gateway, pools: dict[str, int]) -> None:
    await site.space.create("Secret", samples.SECRET, stringData={"word": samples.WORD})
    for sample in samples.LARGE:
        await site.environment(sample.runtime, pools[sample.runtime])
        site.upload(sample.runtime, sample.runtime, sample.archive)
        with zipfile.ZipFile(sample.archive) as archive:
            files = sum(not entry.is_dir() for entry in archive.infolist())
        megabytes = sample.archive.stat().st_size / 1e6
        report.line(f"the {sample.runtime} package", f"{megabytes:.1f} MB, {files:,} files")
    await site.literal(SMALL, "python", samples.SMALL)
    for runtime, size in pools.items():
        await site.filled(runtime, size)


def _idle_fetchers(report: Report) -> None:
    for name, program in (("Fission", b"/fetcher\0"), ("warmpool", b"/warmpool\0fetcher\0")):
        pids = usage.running(program)
        private = [usage.megabytes(pid, "RssAnon") for pid in pids]
        cpu = [usage.cpu_seconds(pid) for pid in pids]
        report.line(
            f"idle fetcher, {name}", f"{spread(private, '.1f')} MB private, {spread(cpu, '.2f')} s of CPU"
        )
    size, seconds = statistics.median(private), statistics.median(cpu)
    report.verdict(f"the idle fetcher: {size:.1f} MB private", "at most 14 MB", size <= 14)
    report.verdict(f"the fetcher's start: {seconds:.2f} s of CPU", "at most 0.2 s", seconds <= 0.2)


async def _small(report: Report, site: Gateway, count: int) -> None:
    """Each side's first call opens its connections, and does not count."""
    calls = [each[1:] for each in await _one_by_one(site, "python", count, package=SMALL)]
    ratio = _compare(report, "small function", calls, _whole)
    _profile(report, "small function", calls[1])
    report.verdict(f"small function: {ratio:.2f} times Fission's", "at most 0.35 of main's", ratio <= 0.35)


def _unstaged(report: Report, runtime: str, calls: Calls) -> None:
    files = _compare(report, f"{runtime}, files in place", calls, _until_in_place)
    _compare(report, f"{runtime}, runtime's load", calls, _own_load)
    whole = _compare(report, f"{runtime}, cold start", calls, _whole)
    report.verdict(f"{runtime}, files in place: {files:.2f} times Fission's", "at most 0.4", files <= 0.4)
    report.verdict(
        f"{runtime}, cold start: {whole:.2f} times Fission's", "at most 0.7 of main's", whole <= 0.7
    )


def _staged(report: Report, runtime: str, calls: Calls) -> None:
    whole = _compare(report, f"{runtime}, staged", calls, _whole)
    _compare(report, f"{runtime}, staged, before its first line", calls, _until_in_place)
    _compare(report, f"{runtime}, staged, runtime's load", calls, _own_load)
    _compare(report, f"{runtime}, staged, after its imports", calls, _after_load)
    _profile(report, f"{runtime}, staged", calls[1])
    own = statistics.median(call.seconds / _own_load(call) for call in calls[1])
    report.verdict(f"{runtime}, staged: {own:.2f} times the runtime's own load", "at most 1.1", own <= 1.1)
    report.verdict(f"{runtime}, staged: {whole:.2f} times Fission's", "at most 0.55 of main's", whole <= 0.55)


async def _one_by_one(
    site: Gateway, runtime: str, count: int, *, package: str = "", staged: bool = False
) -> Calls:
    """Of the runtime's large package, unless another is named."""
    secrets = [] if package else [samples.SECRET]
    functions = await site.functions(runtime, package or runtime, 2 * count, secrets)
    calls: dict[gateway.Side, list[Call]] = {side: [] for side in site.sides}
    async with no_new_pods(site.space.api):
        for side in in_turns(site.sides, count):
            if staged:
                await site.staged(runtime)
            await usage.calm(3)
            call = await site.call(side, function := functions.pop())
            if side is site.sides[1]:
                call = replace(call, profile=await site.profile(function))
            calls[side].append(_checked(call) if secrets else call)
        await site.clear()
    return list(calls.values())


async def _bursts(report: Report, site: Gateway, size: int, *, refills: bool) -> None:
    """One side at a time, since they share the cores. With `refills`, new pods start meanwhile."""
    bursts: dict[gateway.Side, list[list[Call]]] = {side: [] for side in site.sides}
    for side in in_turns(site.sides, report.size(3, 1) if refills else 1):
        functions = await site.functions("python", "python", size, [samples.SECRET])
        await site.filled("python", size)
        async with contextlib.nullcontext() if refills else no_new_pods(site.space.api):
            await usage.calm()
            bursts[side].append(await asyncio.gather(*(site.call(side, function) for function in functions)))
        await site.clear()
    calls = [[_checked(call) for burst in repeats for call in burst] for repeats in bursts.values()]
    if not refills:
        _compare(report, f"{size} at once, with no pod starting", calls, _whole)
        return
    _compare(report, f"{size} at once, files in place", calls, _until_in_place)
    _compare(report, f"{size} at once, runtime's load", calls, _own_load)
    theirs, ours = (
        percentile(
            report.latency(f"{size} at once, {side.name}", [[*map(_whole, burst)] for burst in repeats]), 99
        )
        for side, repeats in bursts.items()
    )
    report.verdict(
        f"{size} large cold starts at once, p99: {ours / theirs:.2f} times Fission's",
        "below main's",
        ours < theirs,
    )


def _compare(
    report: Report, label: str, calls: Sequence[Sequence[Call]], measure: Callable[[Call], float]
) -> float:
    """Prints both sides, and gives our median over Fission's."""
    theirs, ours = ([1000 * measure(call) for call in side] for side in calls)
    report.line(label, f"Fission {spread(theirs)} ms, warmpool {spread(ours)} ms  n={len(ours)}")
    return statistics.median(ours) / statistics.median(theirs)


def _profile(report: Report, label: str, calls: Sequence[Call]) -> None:
    profiles = [(call.seconds, call.profile) for call in calls if call.profile]
    parts = {
        "in the fetcher and the runtime": [profile.in_fetcher for _, profile in profiles],
        "between controller and fetcher": [profile.load - profile.in_fetcher for _, profile in profiles],
        "in the router and the first request": [seconds - profile.load for seconds, profile in profiles],
        "(a warm call)": [profile.warm_call for _, profile in profiles],
    }
    medians = (f"{1000 * statistics.median(times):.1f} ms {part}" for part, times in parts.items())
    report.line(f"{label}, ours", "; ".join(medians))


def _checked(call: Call) -> Call:
    if call.answer["word"] != samples.WORD:
        raise UserError("a function was loaded without its Secret")
    return call


def _whole(call: Call) -> float:
    return call.seconds


def _until_in_place(call: Call) -> float:
    return float(call.answer["began"] - call.sent)


def _own_load(call: Call) -> float:
    return float(call.answer["ended"] - call.answer["began"])


def _after_load(call: Call) -> float:
    return call.seconds - _until_in_place(call) - _own_load(call)
