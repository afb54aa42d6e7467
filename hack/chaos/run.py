"""One run: rounds of a failover with other troubles at the same time, each followed by a recovery.

The seed fixes the faults, their order and their parameters. It cannot fix how processes interleave.
"""

import asyncio
import itertools
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

from hack.chaos import failovers, judge, troubles
from hack.chaos.traffic import Stalled, Traffic
from hack.chaos.world import ENVIRONMENTS, MAX_POOL_SIZE, World
from hack.local.space import Space

Strike = Callable[[World, random.Random], Awaitable[None]]

TROUBLES_PER_ROUND = 2
TRIES = 5
ONE_OF_EACH = len(failovers.ALL) * (1 + TROUBLES_PER_ROUND)  # so many faults include every kind


@dataclass(frozen=True)
class Report:
    faults: Counter[str]  # only those that struck
    calls: Counter[str]
    loads: int
    violations: list[str]


async def run(space: Space, seed: int, faults: int, kinds: Sequence[Strike] = failovers.ALL) -> Report:
    """Strikes at least `faults` times, unless a violation shows sooner. `kinds` are the failovers to use."""
    dice, world = random.Random(seed), World(space)
    traffic = Traffic(world, random.Random(dice.random()))
    major, minor = _deck(kinds, dice), _deck(troubles.ALL, dice)
    struck: Counter[str] = Counter()

    def violations() -> list[str]:
        return [*judge.double_loads(world), *judge.wrong_answers(world, traffic), *judge.crashes(world)]

    await world.start()
    try:
        async with traffic.flowing():
            while struck.total() < faults and not violations():
                strikes = [next(major), *itertools.islice(minor, TROUBLES_PER_ROUND)]
                names = [strike.__name__.replace("_", " ") for strike in strikes]
                print(f"{time.strftime('%X')} {struck.total():4} {' + '.join(names)}", flush=True)
                await _round(world, traffic, [(strike, random.Random(dice.random())) for strike in strikes])
                struck.update(names)
        # Use up whatever the pools hold, so that a used pod that was put back is loaded again.
        for name in (*(f"{env}-once" for env in ENVIRONMENTS * MAX_POOL_SIZE), *world.functions):
            await traffic.insist(world.functions[name])
        at_the_end = await judge.stuck_rollouts(world, traffic) + await judge.leaks(world)
    except Stalled as error:
        at_the_end = [f"stall: {error}{await world.describe()}"]
    return Report(struck, traffic.outcomes, len(world.node.loads(space.name)), violations() + at_the_end)


async def _round(world: World, traffic: Traffic, strikes: list[tuple[Strike, random.Random]]) -> None:
    """Those that miss their moment are aimed again."""

    async def struck(strike: Strike, dice: random.Random) -> bool:
        try:
            await strike(world, dice)
        except failovers.Missed as miss:
            print(f"{'':14}{strike.__name__} missed: {miss}", flush=True)
            return False
        return True

    for _ in range(TRIES):
        async with asyncio.TaskGroup() as tasks:
            tries = {item: tasks.create_task(struck(*item)) for item in strikes}
        await _recover(world, traffic)
        if not (strikes := [item for item, task in tries.items() if not task.result()]):
            return
    raise Stalled(f"{strikes[0][0].__name__} missed its moment {TRIES} times")


async def _recover(world: World, traffic: Traffic) -> None:
    """Until there are two controllers, and each pool has served a cold start."""
    await world.replenish()
    for env in ENVIRONMENTS:
        await traffic.insist(world.functions[f"{env}-once"])


def _deck(kinds: Sequence[Strike], dice: random.Random) -> Iterator[Strike]:
    while True:
        yield from dice.sample(kinds, len(kinds))
