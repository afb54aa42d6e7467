"""Calls that find the pool empty: a pool that sizes itself, against a fixed one with as many idle pods."""

import asyncio
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hack.bench import demand, plots, simulation
from hack.bench.common import BRIEF, SECRET
from hack.bench.demand import Load
from hack.bench.report import Report, spread
from hack.bench.simulation import Outcome
from hack.local.cluster import Cluster
from hack.local.node import BARE_IMAGE
from hack.local.programs import Controller
from hack.local.space import Space
from shared import labels
from shared.wire import Json

REFILL = 2.0
PERIODS = 4
SAMPLE_EVERY = 0.25
# The loads for the cluster, each moved by this part of its period, so that their peaks come one at a time.
SHIFTS = {"on/off": -0.3, "steps": 0, "spike": 0.35}
WAITED = 0.1  # on the cluster, a slower call is taken to have found the pool empty


@dataclass(frozen=True)
class Trial:
    calls: list[float]
    sized: Outcome
    size: int  # of the fixed pool
    fixed: Outcome

    @classmethod
    def simulate(cls, calls: list[float], seconds: float, refill: float, seed: int) -> "Trial":
        sized = simulation.simulate(calls, seconds, refill, seed)
        return cls(calls, sized, *simulation.match(calls, seconds, refill, seed, sized.idle))


async def simulated(report: Report) -> None:
    cases = [(name, load, REFILL) for name, load in (demand.VARYING | demand.UNFORESEEABLE).items()]
    cases += [(f"{name}, refill 6 s", load, 6) for name, load in demand.VARYING.items()]
    cases += [
        (f"{name}, a quarter of the calls", replace(load, peak=2), REFILL)
        for name, load in demand.VARYING.items()
    ]
    panels = []
    for name, load, refill in cases:
        seconds, seeds = PERIODS * load.period, range(report.size(10, 2))
        trials = [Trial.simulate(load.calls(PERIODS, seed), seconds, refill, seed) for seed in seeds]
        fewer = _show(report, name, trials)
        if name in demand.VARYING:
            report.verdict(f"{name}: {fewer:.1f} times fewer calls wait", "at least 3 times", fewer >= 3)
        if name in ("steps", "on/off", "spike"):
            panels.append(_panel(name, load, trials[0]))
    report.plot("sizing.svg", panels)


def _show(report: Report, name: str, trials: Sequence[Trial]) -> float:
    """Returns how many times fewer calls wait."""
    calls, texts, waited = sum(len(trial.calls) for trial in trials), [], []
    for side, outcomes in (("sized", [t.sized for t in trials]), ("fixed", [t.fixed for t in trials])):
        waited.append(sum(outcome.waited for outcome in outcomes))
        idle = statistics.mean(outcome.idle for outcome in outcomes)
        texts.append(f"{side}: {waited[-1] / calls:5.1%} wait, {idle:4.1f} idle")
    fewer = waited[1] / max(1, waited[0])
    by_seed = spread([trial.fixed.waited / max(1, trial.sized.waited) for trial in trials], ".1f")
    report.line(
        name,
        f"{'  '.join(texts)}  {fewer:.1f} times fewer of {calls:,}"
        + f"; by seed {by_seed}" * (len(trials) > 1),
    )
    return fewer


def _panel(name: str, load: Load, trial: Trial) -> plots.Panel:
    def lowest_each_second(outcome: Outcome) -> plots.Points:
        lowest: dict[int, int] = {}
        for now, ready in outcome.ready:
            lowest[int(now)] = min(ready, lowest.get(int(now), ready))
        return [(second, ready) for second, ready in lowest.items() if second < 2 * load.period]

    lines = {
        f"self-sizing: {trial.sized.idle:.1f} idle on average": lowest_each_second(trial.sized),
        f"fixed at {trial.size}: {trial.fixed.idle:.1f} idle on average": lowest_each_second(trial.fixed),
    }
    return plots.Panel(f"{name.capitalize()} (below zero: calls that wait)", "seconds", "idle pods", lines)


async def on_cluster(report: Report, cluster: Cluster) -> None:
    """All pools at once, for one period. Each fixed pool has one more pod than the simulation asks for.

    Half the calls at twice the refill time ask the same of a pool, and leave a small machine some room.
    """
    seconds, refill = report.size(240, 60), 2 * REFILL
    forecasts = {}
    for name, shift in SHIFTS.items():
        load = (demand.VARYING | demand.UNFORESEEABLE)[name]
        calls = replace(load, peak=load.peak / 2, period=seconds).calls(1, seed=0)
        calls = sorted((at + shift * seconds) % seconds for at in calls)
        forecasts[name] = Trial.simulate(calls, seconds, refill, seed=0)
    async with Space(cluster) as space:
        space.node.hold_readiness(space.name, delay=refill - 0.1)  # the control plane takes the rest
        pools = Pools(space, await space.controller("--max-loads=0", secret=SECRET))
        await asyncio.gather(
            *(pools.add(f"sized-{i}", 0, f.calls) for i, f in enumerate(forecasts.values())),
            *(pools.add(f"fixed-{i}", f.size + 1, f.calls) for i, f in enumerate(forecasts.values())),
        )
        await pools.play(seconds)
    for index, (name, forecast) in enumerate(forecasts.items()):
        trial = replace(
            forecast, sized=pools.outcomes[f"sized-{index}"], fixed=pools.outcomes[f"fixed-{index}"]
        )
        fewer = _show(report, name, [trial])
        _show(report, "  the same calls, simulated", [forecast])
        if name in demand.VARYING:
            fair = trial.sized.idle <= trial.fixed.idle
            measure = f"{name} on the cluster: {fewer:.1f} times fewer calls wait"
            report.verdict(
                measure + ("" if fair else ", with more idle pods"), "at least 3 times", fair and fewer >= 3
            )


class Pools:
    """Environments of one controller, each with a Function that spends a pod on every call."""

    def __init__(self, space: Space, controller: Controller) -> None:
        self._space = space
        self._controller = controller
        self._functions: dict[str, Json] = {}
        self._calls: dict[str, list[float]] = {}
        self.outcomes: dict[str, Outcome] = {}

    async def add(self, name: str, size: int, calls: list[float]) -> None:
        """With a size of zero, it sizes itself."""
        space, notes = self._space, {} if size else {labels.MAX_SIZE: str(simulation.LARGEST)}
        await space.environment(name, image=BARE_IMAGE, poolsize=size, annotations=notes, **BRIEF)
        self._functions[name] = await space.function(name, name, onceOnly=True, concurrency=1000)
        self._calls[name], self.outcomes[name] = calls, Outcome(len(calls))
        await space.warm(name, size)

    async def play(self, seconds: float) -> None:
        async with asyncio.TaskGroup() as tasks:
            for name, times in self._calls.items():
                for delay in times:
                    tasks.create_task(self._call(name, delay))
            for _ in range(samples := int(seconds / SAMPLE_EVERY)):
                tasks.create_task(self._count_idle(1 / samples))
                await asyncio.sleep(SAMPLE_EVERY)

    async def _call(self, name: str, delay: float) -> None:
        await asyncio.sleep(delay)
        began = time.perf_counter()
        address = await self._controller.get(self._functions[name])
        self.outcomes[name].waited += time.perf_counter() - began > WAITED
        await self._controller.untap(self._functions[name], address)

    async def _count_idle(self, weight: float) -> None:
        for pool in (await self._controller.read("/v2/status")).json()["pools"]:
            self.outcomes[pool["name"]].idle += weight * pool["ready"]
