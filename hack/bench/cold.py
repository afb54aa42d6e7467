"""Cold starts with the real fetcher and the example runtime, on the local cluster."""

import asyncio
import statistics
import time

from controller import records
from controller.core.resolve import Catalog
from controller.leader.pod import orders
from controller.settings import Settings
from hack.bench import plots, usage
from hack.bench.common import BRIEF, SECRET, as_routed, check_serves, each, no_new_pods, timed
from hack.bench.report import Report, in_turns, percentile, spread
from hack.local.cluster import Cluster
from hack.local.real import Real
from hack.local.space import Space
from hack.router import Refused, Router
from shared import labels, protocol, signing
from shared.wire import Json

DIRECT, OURS, DELAYED = SIDES = "the fetcher, called directly", "warmpool", "warmpool, API calls +100 ms"
DELAY = 0.1
PAUSE = 0.15  # after each call, for what it set off in the cluster to end

Use = tuple[float, float]  # a fetcher's megabytes and CPU seconds


async def run(report: Report, cluster: Cluster) -> None:
    repeats: dict[str, list[list[float]]] = {side: [] for side in SIDES}
    uses: list[Use] = []
    for _ in range(report.size(3, 1)):
        async with Space(cluster) as space:
            for side, samples in (await _repeat(space, report.size(34, 4), uses)).items():
                repeats[side].append(samples)
    direct, ours, delayed = sides = [report.latency(side, repeats[side]) for side in SIDES]
    for rank, most in ((50, 1.5), (99, 3)):
        ratio = percentile(ours, rank) / percentile(direct, rank)
        report.verdict(
            f"cold start p{rank}: {ratio:.2f} times the direct call", f"at most {most}", ratio <= most
        )
    change = percentile(delayed, 50) / percentile(ours, 50) - 1
    report.verdict(f"cold start p50 with a slow API server: {change:+.1%}", "within 10%", change <= 0.1)
    memory, cpu = zip(*uses, strict=True)
    report.line("fetcher CPU time, launch to loaded", f"{spread(cpu, '.2f')} s")
    report.line("fetcher memory, once loaded", f"{spread(memory, '.1f')} MB")
    size = statistics.median(memory)
    report.verdict(f"fetcher memory: {size:.1f} MB", "at most 45 MB", size <= 45)
    report.plot(
        "cold-start.svg",
        [plots.latency("Cold start on the local cluster", dict(zip(SIDES, sides, strict=True)))],
    )


async def _repeat(space: Space, count: int, uses: list[Use]) -> dict[str, list[float]]:
    """The direct calls go to a twin pool, since they spend pods behind the controller's back."""
    controller = await space.controller(secret=SECRET, proxy=True)
    await space.environment(real=True, poolsize=2 * count, **BRIEF)
    twin = await space.environment("twin", real=True, poolsize=count, **BRIEF)
    turns = in_turns(SIDES, count)
    functions = await each(
        enumerate(turns),
        lambda turn: space.function(f"f{turn[0]}", "twin" if turn[1] == DIRECT else "python"),
    )
    await space.warm(size=2 * count, timeout=600)
    siblings = await space.warm("twin", count, timeout=600)

    samples: dict[str, list[float]] = {side: [] for side in SIDES}
    async with no_new_pods(space.api):
        for side, function in zip(turns, map(as_routed, functions), strict=True):
            if side == DELAYED:
                controller.proxy.inject(delay=DELAY)
            body = await _order(space, function, twin, siblings[-1]) if side == DIRECT else b""
            await controller.ready()  # a router's connection is open already
            await asyncio.sleep(PAUSE)
            if side == DIRECT:
                seconds, address = await _call_fetcher(siblings.pop(), body)
            else:
                seconds, address = await timed(controller.get(function))
            samples[side].append(seconds)
            await check_serves(controller, function, address)
            sandbox = space.node.pod(address).sandbox
            assert isinstance(sandbox, Real)
            pid = sandbox.processes[labels.FETCHER_CONTAINER].pid
            uses.append((usage.megabytes(pid), usage.cpu_seconds(pid)))
            await asyncio.sleep(PAUSE + DELAY * (side == DELAYED))
            controller.proxy.clear()
        await space.node.abandon(space.name)
    return samples


async def _order(space: Space, function: Json, environment: Json, pod: Json) -> bytes:
    """The body that the controller would send."""
    package = records.Package.parse(await space.get("Package", function))
    parsed = records.Environment.parse(environment)
    catalog = Catalog(Settings(), {parsed.key: parsed}, {package.key: package}, {}, {})
    resolved = catalog.resolve(records.Function.parse(function))
    return orders.load(resolved, parsed, protocol.Addressee(pod["metadata"]["uid"], 2**53), 120).write()


async def _call_fetcher(pod: Json, body: bytes) -> tuple[float, str]:
    """With the client that calls the controller, signing included."""
    ip, key = pod["status"]["podIP"], signing.derive(SECRET.encode(), "fetcher", pod["metadata"]["namespace"])
    fetcher = Router(f"http://{ip}:{labels.FETCHER_PORT}")
    began = time.perf_counter()
    reply = await fetcher.post(
        "/specialize", body, headers=signing.sign(key, "POST", "/specialize", body, time.time())
    )
    seconds = time.perf_counter() - began
    await fetcher.close()
    if reply.status != 200:
        raise Refused(reply)
    return seconds, f"{ip}:{labels.RUNTIME_PORT}"
