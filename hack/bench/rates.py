"""Compares the throughput of servers, in turns."""

import statistics
from collections.abc import Mapping

from hack.bench import load, usage
from hack.bench.report import Report, in_turns, milliseconds, spread


async def compare(report: Report, jobs: Mapping[str, load.Job]) -> dict[str, list[load.Run]]:
    runs: dict[str, list[load.Run]] = {label: [] for label in jobs}
    await usage.calm()
    for label in in_turns(list(jobs), report.size(5, 2)):
        runs[label].append(await load.run(jobs[label], report.size(2, 1)))
    for label, repeats in runs.items():
        rates = spread([run.rate / 2 for run in repeats])
        latency = milliseconds([latency for run in repeats for latency in run.latencies])
        report.line(label, f"{rates} pairs/s  a request: {latency}")
        cpu = f"generator {statistics.median(run.own_share for run in repeats):.0%}"
        if jobs[label].pid:
            cpu += f", server {statistics.median(run.server_share for run in repeats):.0%}"
            cpu += f" ({statistics.median(1e6 * run.server_share / run.rate for run in repeats):.0f} µs each)"
        report.line("", f"CPU: {cpu}")
    return runs


def ratio(runs: list[load.Run], baseline: list[load.Run]) -> float:
    """The median over the turns, so that a drift of the machine cancels out."""
    return statistics.median(run.rate / base.rate for run, base in zip(runs, baseline, strict=True))
