"""Against Fission's executor and fetcher, on one real node, with the example runtime in every pod."""

import asyncio
import contextlib
import functools
import statistics
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from hack import fission
from hack.api import Api
from hack.bench import load, plots, rates, usage
from hack.bench.common import BRIEF, ONE_POD, SECRET, as_routed, check_serves, each, no_new_pods, timed
from hack.bench.report import Report, in_turns, percentile, spread
from hack.local.cluster import SECRET_VARIABLE
from hack.local.programs import CONTROLLER_ENV, WARMPOOL
from hack.namespace import Namespace, is_ready, name_of
from hack.node import images
from hack.node.cluster import Node
from hack.process import Process, free_port
from hack.router import Router
from hack.waiting import eventually
from shared.wire import Json

PAUSE = 0.4  # between cold starts, for what the last one set off in the cluster to end
PATIENCE = 900
# For both executors. Fission's asks for none, and on a small node starting pods then starve it.
CPU_SHARE = {"resources": {"requests": {"cpu": "250m"}}}
BUILT = {"status": {"buildstatus": "none"}}  # Fission's fetcher refuses a Package without a status
# The runtime must read what Fission's fetcher writes as root.
AS_ROOT = {"container": {"name": "", "securityContext": {"runAsUser": 0}}}


@dataclass(eq=False)
class Side:
    name: str
    space: Namespace
    router: Router

    async def pool(self, name: str, size: int, functions: int, **spec: Json) -> list[Json]:
        async def function(number: int) -> Json:
            made = await self.space.function(f"{name}-{number}", name, **spec)
            await self.space.patch("Package", made, BUILT, subresource="status")
            return as_routed(made)

        made = await each(range(functions), function, at_once=4)
        await self.space.environment(name, poolsize=size, runtime=AS_ROOT, **BRIEF)
        await eventually(lambda: self.has_ready(name, size), PATIENCE, interval=1)
        return made

    async def has_ready(self, name: str, count: int) -> bool:
        return sum(map(is_ready, await self.space.pods(environmentName=name))) >= count

    async def cold_start(self, function: Json) -> float:
        seconds, address = await timed(self.router.get(function))
        await check_serves(self.router, function, address)
        return seconds

    async def clear(self) -> None:
        for kind in ("Function", "Environment", "Deployment", "ReplicaSet", "Pod"):
            await self.space.api.delete_all(kind, self.space.name, grace=1)

    async def is_empty(self) -> bool:
        return not await self.space.pods(terminating=True)


async def run(report: Report, node: Node) -> None:
    async with _sides(node) as sides:
        theirs, ours, _ = sides
        await _refill_and_warm(report, sides)
        panels = [await _one_by_one(report, sides), await _bursts(report, theirs, ours)]
    report.plot("fission.svg", panels)


@contextlib.asynccontextmanager
async def _sides(node: Node) -> AsyncIterator[list[Side]]:
    """Each from its chart with one replica, and a second warmpool as a process for Fission's fetcher."""
    release = fission.Release.find()
    stock = fission.Fission(node, release)
    stock.load()
    stock.install({"internalAuth": {"secret": SECRET}, "executor": CPU_SHARE})
    async with contextlib.AsyncExitStack() as stack:
        api = Api.from_kubeconfig(node.kubeconfig)
        stack.push_async_callback(api.close)
        spaces = [Namespace(api, name, images.RUNTIME) for name in ("default", "ours", "mixed")]
        await asyncio.gather(*(space.open() for space in spaces[1:]))
        signing = {"existingSecret": "fission-internal-auth", "existingSecretNamespace": fission.NAMESPACE}
        node.install({"namespaces": ["ours"], "signing": signing, "controller": {"replicas": 1, **CPU_SHARE}})
        selected = "/webhooks/0/namespaceSelector/matchExpressions/0/values/-"  # the one webhook serves both
        (hook,) = await api.list("MutatingWebhookConfiguration", labels="app.kubernetes.io/instance=warmpool")
        await api.patch(hook["kind"], name_of(hook), "", [{"op": "add", "path": selected, "value": "mixed"}])

        port = free_port()
        flags = ["--host=127.0.0.1", f"--port={port}", f"--kubeconfig={node.kubeconfig}"]
        flags += ["--namespace=mixed", "--default-namespace=mixed"]
        flags += ["--fetcher=fission", f"--fetcher-image={release.image('fetcher')}"]
        process = await Process.start(
            [*WARMPOOL, "controller", *flags],
            node.folder / "controller.log",
            env={SECRET_VARIABLE: SECRET, **CONTROLLER_ENV},
        )
        stack.push_async_callback(process.kill)

        urls = {
            f"Fission {release.tag}": fission.EXECUTOR_URL,
            "warmpool": "http://warmpool.warmpool",
            "warmpool, Fission's fetcher": f"http://127.0.0.1:{port}",
        }
        sides = [
            Side(name, space, Router(urls[name], SECRET)) for name, space in zip(urls, spaces, strict=True)
        ]
        for side in sides:
            stack.push_async_callback(side.router.close)
        await process.until(sides[-1].router.ready)
        yield sides


async def _clear(sides: Sequence[Side]) -> None:
    await asyncio.gather(*(side.clear() for side in sides))


async def _emptied(sides: Sequence[Side]) -> None:
    for side in sides:
        await eventually(side.is_empty, PATIENCE, interval=1)


async def _refill_and_warm(report: Report, sides: list[Side]) -> None:
    """These calls also take each executor through its first cold starts, which are not timed."""
    count = report.size(5, 2)
    functions = {side: await side.pool("small", 1, count, **ONE_POD) for side in sides}
    refills: dict[Side, list[float]] = {side: [] for side in sides}
    await usage.calm()
    for side in in_turns(sides, count):
        taken = len(refills[side])
        await side.cold_start(functions[side][taken])
        refilled = eventually(functools.partial(side.has_ready, "small", taken + 2), PATIENCE)
        refills[side].append((await timed(refilled))[0])
    for side in sides:
        report.line(f"refill, {side.name}", f"{spread(refills[side], '.2f')} s")

    for name, program in ((sides[0].name, b"/fetcher\0"), ("warmpool", b"/warmpool\0fetcher\0")):
        pids = usage.running(program)
        resident, private = (
            statistics.median(usage.megabytes(p, f) for p in pids) for f in ("VmRSS", "RssAnon")
        )
        report.line(
            f"fetcher memory, {name}",
            f"{resident:.1f} MB resident, {private:.1f} MB of it private  n={len(pids)}",
        )

    jobs = {
        f"warm path, {s.name}": load.Job(s.router.url, load.Leases(functions[s][:1], SECRET))
        for s in sides[:2]
    }
    theirs, ours = (await rates.compare(report, jobs)).values()
    report.line("warm path, warmpool over Fission", f"{rates.ratio(ours, theirs):.2f} times")
    await _clear(sides)


async def _one_by_one(report: Report, sides: list[Side]) -> plots.Panel:
    count = report.size(30, 6)
    functions = {side: await side.pool("single", count, count) for side in sides}
    samples: dict[Side, list[float]] = {side: [] for side in sides}
    async with no_new_pods(sides[0].space.api):
        for side in in_turns(sides, count):
            await side.router.read("/healthz")  # a router's connection is open already
            await asyncio.sleep(PAUSE)
            samples[side].append(await side.cold_start(functions[side].pop()))
        await _clear(sides)
        await _emptied(sides)
    third = count // 3
    theirs, ours, mixed = (
        percentile(report.latency(side.name, [times[at : at + third] for at in range(0, count, third)]), 50)
        for side, times in samples.items()
    )
    report.line("p50 with its fetcher, over Fission", f"{mixed / theirs:.2f} times")
    report.verdict(f"cold start p50: {ours / theirs:.2f} times Fission's", "at most 0.5", ours <= theirs / 2)
    return plots.latency("One cold start at a time, on a real node", {s.name: t for s, t in samples.items()})


async def _bursts(report: Report, *sides: Side) -> plots.Panel:
    size, repeats = report.size(50, 5), report.size(2, 1)
    bursts: dict[Side, list[list[float]]] = {side: [] for side in sides}
    for turn, side in enumerate(in_turns(sides, repeats)):
        functions = await side.pool(f"burst{turn}", size, size)
        async with no_new_pods(side.space.api):
            await asyncio.gather(*(side.router.read("/healthz") for _ in functions))
            starts = await asyncio.gather(*(timed(side.router.get(function)) for function in functions))
            for function, (_, address) in zip(functions, starts, strict=True):
                await check_serves(side.router, function, address)
            bursts[side].append([seconds for seconds, _ in starts])
            await side.clear()
            await _emptied([side])
    samples = {side.name: report.latency(f"{size} at once, {side.name}", bursts[side]) for side in sides}
    theirs, ours = (percentile(times, 99) for times in samples.values())
    report.verdict(
        f"{size} cold starts at once, p99: {ours / theirs:.2f} times Fission's", "lower", ours < theirs
    )
    return plots.latency(f"{size} cold starts at once from a pool of {size}", samples)
