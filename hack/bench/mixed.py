"""A team's ordinary day, sped up: 20 functions of uneven popularity on one pool, which refills meanwhile."""

import asyncio
import itertools
import random
import statistics
import time

from hack.bench import samples, usage
from hack.bench.gateway import Call, Gateway, Side
from hack.bench.report import Report

RUNTIME, POOL, FUNCTIONS = "python", 3, 20
IDLE_TIMEOUT, MEAN_GAP = 15, 5.0  # seconds


async def run(report: Report, site: Gateway) -> None:
    """Both sides get the same calls, one side after the other. The nth function gets a share of 1/n."""
    dice, count = random.Random(1), report.size(30, 6)
    ranks = dice.choices(range(FUNCTIONS), [1 / (rank + 1) for rank in range(FUNCTIONS)], k=count)
    times = list(itertools.accumulate(dice.expovariate(1 / MEAN_GAP) for _ in ranks))
    packages = [await site.copy("pandas" if rank % 4 == 3 else "boto3", rank) for rank in range(FUNCTIONS)]
    means = []
    for side in site.sides:
        functions = await asyncio.gather(
            *(
                site.functions(RUNTIME, name, 1, [samples.SECRET], idletimeout=IDLE_TIMEOUT)
                for name in packages
            )
        )
        await site.resize(RUNTIME, POOL)
        await site.staged(RUNTIME)
        await usage.calm()
        began = time.monotonic()
        outcomes = await asyncio.gather(
            *(
                _call(site, side, functions[rank][0], began + at)
                for rank, at in zip(ranks, times, strict=True)
            )
        )
        await site.clear()
        calls = list(itertools.chain(*outcomes))
        cold = [call for call in calls if call.answer["ended"] > call.sent]
        means.append(statistics.mean(call.seconds for call in calls))
        staged = sum(call.was_staged for call in cold)
        starts = f"{len(cold)} of {len(calls)} calls were cold, {staged} of them staged"
        report.line(f"the mixed run, {side.name}", f"{starts}; a call took {means[-1]:.2f} s on average")
    theirs, ours = means
    report.verdict(
        f"the mixed run: a mean wait of {ours / theirs:.2f} times Fission's", "lower", ours < theirs
    )


async def _call(site: Gateway, side: Side, function: str, at: float) -> list[Call]:
    await asyncio.sleep(at - time.monotonic())
    return await site.sample(side, function)
