"""A team's ordinary day, sped up: 20 functions of uneven popularity on one pool, which refills meanwhile."""

import asyncio
import itertools
import random
import statistics
import time

from hack.bench import samples, usage
from hack.bench.gateway import Call, Gateway, Side
from hack.bench.report import Report, in_turns
from shared.errors import UserError

RUNTIME, POOL, FUNCTIONS = "python", 3, 20
IDLE_TIMEOUT, MEAN_GAP = 15, 5.0  # seconds


async def run(report: Report, site: Gateway) -> None:
    """Both sides get the same calls, in turns. The nth function gets a share of 1/n."""
    dice, count = random.Random(1), report.size(30, 6)
    ranks = dice.choices(range(FUNCTIONS), [1 / (rank + 1) for rank in range(FUNCTIONS)], k=count)
    times = list(itertools.accumulate(dice.expovariate(1 / MEAN_GAP) for _ in ranks))
    packages = [await site.copy("pandas" if rank % 4 == 3 else "boto3", rank) for rank in range(FUNCTIONS)]
    waits: dict[Side, list[float]] = {side: [] for side in site.sides}
    for side in in_turns(site.sides, report.size(2, 1)):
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
        if not (calls := list(itertools.chain(*outcomes))):
            raise UserError(f"{side.name} failed every call")
        waits[side] += (call.seconds for call in calls)
        report.line(f"the mixed run, {side.name}", _summary(calls, len(set(ranks))))
    theirs, ours = map(statistics.mean, waits.values())
    report.verdict(
        f"the mixed run: a mean wait of {ours / theirs:.2f} times Fission's", "lower", ours < theirs
    )


def _summary(calls: list[Call], functions: int) -> str:
    cold = [call for call in calls if call.answer["ended"] > call.sent]
    staged, mean = sum(call.was_staged for call in cold), statistics.mean(call.seconds for call in calls)
    starts = f"{len(cold)} of {len(calls)} calls to {functions} functions were cold, {staged} of them staged"
    return f"{starts}; a call took {mean:.2f} s on average"


async def _call(site: Gateway, side: Side, function: str, at: float) -> list[Call]:
    await asyncio.sleep(at - time.monotonic())
    return await site.sample(side, function)
