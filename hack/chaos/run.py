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

from hack.chaos import contents, failovers, judge, limits, rivals, troubles
from hack.chaos.history import Answer, Span
from hack.chaos.traffic import Traffic
from hack.chaos.world import BUSY, INFINITE, MAX_POOL_SIZE, QUIET, REAL, Stalled, World
from hack.local.real import Real
from hack.local.space import Space

Strike = Callable[[World, random.Random], Awaitable[None]]

FAILOVERS: Sequence[Strike] = (*failovers.ALL, *rivals.ALL)
TROUBLES_PER_ROUND = 4
TRIES = 5
LATEST = 2000  # answers that are judged between rounds. All of them would stall the simulated pods
ONE_OF_EACH = len(FAILOVERS) * (1 + TROUBLES_PER_ROUND)  # so many faults include every kind


@dataclass(frozen=True)
class Report:
    faults: Counter[str]  # only those that struck
    calls: Counter[str]
    coverage: dict[str, int]  # how often the run came to what the judge's rules are about
    violations: list[str]


async def run(space: Space, seed: int, faults: int, kinds: Sequence[Strike] = FAILOVERS) -> Report:
    """Strikes at least `faults` times, unless a violation shows sooner. `kinds` are the failovers to use."""
    dice, world = random.Random(seed), World(space)
    traffic = Traffic(world, dice)
    major, minor = _hands(kinds, 1, dice), _hands(troubles.ALL, TROUBLES_PER_ROUND, dice)
    struck: Counter[str] = Counter()

    def violations(answers: Sequence[Answer]) -> list[str]:
        wrong = [*judge.wrong_answers(answers, world.losses), *_wrong_contents(world, answers)]
        return [*judge.double_loads(world), *wrong, *judge.crashes(world)]

    await world.start()
    try:
        async with world.metrics, traffic.flowing():
            while struck.total() < faults and not violations(world.answers[-LATEST:]):
                strikes = [*next(major), *next(minor)]
                names = [strike.__name__.replace("_", " ") for strike in strikes]
                print(f"{time.strftime('%X')} {struck.total():4} {' + '.join(names)}", flush=True)
                await _round(world, traffic, [(strike, random.Random(dice.random())) for strike in strikes])
                struck.update(names)
        # Use up whatever the pools hold, so that a used pod that was put back is loaded again.
        once = [*(world.functions[f"{env}-once"] for env in BUSY), world.contested[QUIET]]
        for function in (*once * MAX_POOL_SIZE, world.contested[REAL]):
            await traffic.insist(function)
        at_the_end = await judge.stuck_rollouts(world, traffic) + await judge.leaks(world)
    except* Stalled as stalls:
        at_the_end = [f"stall: {stalls.exceptions[0]!r}{await world.describe()}"]
    usages = list(limits.usages(world.leases, world.terms(), world.losses))
    found = [*violations(world.answers), *limits.excesses(usages), *at_the_end]
    return Report(struck, _outcomes(world), _coverage(world, usages), found)


def _wrong_contents(world: World, answers: Sequence[Answer]) -> Iterator[str]:
    yield from contents.unchecked_code(answers)
    yield from contents.lasting_bad_code(world.bad_deploys, world.answers, world.losses, world.upheavals)
    yield from contents.old_contents(answers, world.answers, world.deploys, world.rotations, world.outages)
    yield from contents.wrong_rollbacks(world.rollbacks(), world.deploys, world.crashes)


def _outcomes(world: World) -> Counter[str]:
    return world.failures + Counter(judge.mistake(answer) or "answered" for answer in world.answers)


def _coverage(world: World, usages: Sequence[limits.Usage]) -> dict[str, int]:
    pods = world.node.pods(world.space.name)
    addresses = [pod.ip for pod in pods if pod.ip]
    terms = sorted(world.terms(), key=lambda term: term.start)
    full = Counter(usage.rule for usage in usages if usage.held == usage.allowed)
    return {
        "terms": len(terms),
        "terms begun while another leader led": sum(b.start < a.end for a, b in itertools.pairwise(terms)),
        "loads": sum(map(judge.loads_of, pods)),
        "loads by real fetchers": sum(judge.loads_of(pod) for pod in pods if isinstance(pod.sandbox, Real)),
        "loads that a simulated fence refused": sum(pod.history.refused.count("/specialize") for pod in pods),
        "pods at a reused address": len(addresses) - len(set(addresses)),
        "bad deploys that gave way in time": sum(
            deploy.ended <= deploy.loaded + contents.BAD_FOR for deploy in world.bad_deploys
        ),
        "pods that were given up as silent": sum(
            record["reason"] == "silent"
            for item in world.space.controllers
            for record in item.logged("retiring")
        ),
        "rollbacks": len(world.rollbacks()),
        "calls that got a rotated Secret": sum(
            answer.body["secrets"][contents.SECRET]["password"] != world.rotations[0].value
            for answer in world.answers
            if answer.body
        ),
        "leases that reached requestsPerPod": full["requestsPerPod"],
        "leases that reached concurrency": full["concurrency"],
    }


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
        began = time.time()
        async with asyncio.TaskGroup() as tasks:
            tries = {item: tasks.create_task(struck(*item)) for item in strikes}
        await _recover(world, traffic)
        if any(strike in failovers.OUTAGES for strike, _ in strikes):
            world.outages.append(Span(began, time.time()))
            world.upheaval(began, time.time())
        if not (strikes := [item for item, task in tries.items() if not task.result()]):
            return
    raise Stalled(f"{strikes[0][0].__name__} missed its moment {TRIES} times")


async def _recover(world: World, traffic: Traffic) -> None:
    """Until there are two controllers, each busy pool has served a cold start, and the others a call."""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(world.replenish())
        for name in (*(f"{env}-once" for env in BUSY), f"{INFINITE}-plain", f"{REAL}-lasting"):
            tasks.create_task(traffic.insist(world.functions[name]))


def _hands(kinds: Sequence[Strike], size: int, dice: random.Random) -> Iterator[list[Strike]]:
    """Deals out a shuffled deck, again and again. No hand has a kind twice."""
    while True:
        deck = dice.sample(kinds, len(kinds))
        yield from (deck[start : start + size] for start in range(0, len(deck), size))
