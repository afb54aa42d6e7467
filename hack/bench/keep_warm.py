"""`--keep-warm` against fixed idle timeouts, on a trace of calls."""

import heapq
import itertools
from typing import NamedTuple

from controller.core.pool.state import Need
from controller.settings import Settings
from hack.bench import traces
from hack.bench.report import Report
from hack.bench.traces import Trace
from hack.bench.virtual_leader import VirtualLeader

MOST_COST = 1.4  # times the pod time without a budget


class Outcome(NamedTuple):
    cold_starts: int
    pod_seconds: float
    note: str = ""


async def run(report: Report) -> None:
    if report.trace is None:
        report.skipped("keep-warm", "name a file with --trace")
        return
    trace = traces.read(report.trace)
    plain = in_core(trace, 0)

    def show(label: str, outcome: Outcome) -> tuple[float, float]:
        cold, cost = outcome.cold_starts / plain.cold_starts, outcome.pod_seconds / plain.pod_seconds
        pods = f"{outcome.pod_seconds / trace.seconds:6.1f} pods ({cost:.3f})"
        report.line(label, f"{outcome.cold_starts:7,} cold starts ({cold:.3f}), {pods}  {outcome.note}")
        return cold, cost

    report.line("the trace", f"{len(trace.calls)} functions with calls, {trace.seconds / 3600:.1f} hours")
    show("no budget, 120 s", plain)
    for seconds in (120, 300, 600, 1200):
        show(f"a timeout of {seconds} s, by arithmetic", _with_timeout(trace, seconds))
    # A pod of the budget costs at most all of the time, so this many cannot cost too much.
    budget = max(1, int((MOST_COST - 1) * plain.pod_seconds / trace.seconds))
    if not report.quick and budget > 1:
        show(f"--keep-warm {budget // 2}", in_core(trace, budget // 2))
    cold, cost = show(f"--keep-warm {budget}", ours := in_core(trace, budget))
    timeout = _timeout_that_costs(trace, ours.pod_seconds)
    rival, _ = show(f"a timeout of that cost, {timeout:.0f} s", _with_timeout(trace, timeout))
    report.verdict(
        f"keep-warm: {cold:.2f} of the cold starts for {cost:.2f} times the pod time; a timeout, {rival:.2f}",
        f"at most 0.2 for {MOST_COST}, and fewer than with the timeout",
        cold <= 0.2 and cost <= MOST_COST and cold < rival,
    )


def in_core(trace: Trace, budget: int) -> Outcome:
    leader = VirtualLeader(Settings(keep_warm=budget), len(trace.calls))
    for at, function in heapq.merge(
        *(zip(calls, itertools.repeat(n)) for n, calls in enumerate(trace.calls))
    ):
        leader.run_until(at)
        leader.call(function)
    leader.run_until(trace.seconds)
    note = f"{leader.loads[Need.KEEP_WARM]:,} loads ahead, {leader.most_kept} kept at most" if budget else ""
    return Outcome(leader.loads[Need.CALLERS], leader.pod_seconds, note)


def _with_timeout(trace: Trace, timeout: float) -> Outcome:
    stay = timeout + Settings().reaper_interval / 2
    gaps = [later - at for calls in trace.calls for at, later in itertools.pairwise(calls)]
    ends = [trace.seconds - calls[-1] for calls in trace.calls]
    cold_starts = len(trace.calls) + sum(gap > stay for gap in gaps)
    return Outcome(cold_starts, sum(min(gap, stay) for gap in (*gaps, *ends)))


def _timeout_that_costs(trace: Trace, pod_seconds: float) -> float:
    low, high = 0.0, trace.seconds
    while high - low > 1:
        middle = (low + high) / 2
        low, high = (
            (middle, high) if _with_timeout(trace, middle).pod_seconds < pod_seconds else (low, middle)
        )
    return high
