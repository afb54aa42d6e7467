"""What callers feel of a change to a function that is slow to load, beside stock Fission's callers."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from hack.bench import edits
from hack.bench.callers import Call, Callers
from hack.bench.common import ONE_POD, each
from hack.bench.edits import LOAD, Edits, Effect
from hack.bench.executors import Executor, StockFission, Warmpool
from hack.bench.report import Report
from hack.fission import Release
from hack.local.cluster import Cluster
from hack.local.space import Space
from hack.namespace import is_ready
from hack.waiting import eventually
from shared.errors import UserError
from shared.wire import Json

POOL = 3
POD_START = 2.0  # seconds until a new pod is ready, under the shared Secret
GRACE = 6  # seconds that a deleted pod still answers; longer than a load, since Fission may begin one there
SPACING = 1.5  # between unrelated cold starts, so that they take two of the pool's pods at most
WAITED = LOAD / 4  # a slower call counts as having waited for a load; a warm one takes milliseconds
CALL_TIMEOUT = 60  # a Function's default
BEFORE, AFTER = 0.5, 2.5  # seconds of traffic before a change, and after it has taken effect
TARGET = "no call fails or waits, and the change takes effect"

SAFE = {"warmpool/rollout": "safe"}
CHANGES: dict[str, tuple[Callable[[Edits], Awaitable[Effect]], Json]] = {  # with the Function's annotations
    "Secret rotation": (Edits.secret, {}),
    "ConfigMap change": (Edits.config_map, {}),
    "Package change": (Edits.package, {}),
    "safe deploy": (Edits.deploy, SAFE),
    "broken safe deploy": (Edits.broken_deploy, SAFE),
    "Environment edit": (Edits.environment, {}),
}


@dataclass(frozen=True)
class Outcome:
    calls: Sequence[Call]
    changed_at: float
    effective_at: float | None

    @property
    def failed(self) -> int:
        return sum(not call.pod for call in self.calls)

    @property
    def waited(self) -> int:
        return sum(call.seconds > WAITED for call in self.calls)

    @property
    def unfelt(self) -> bool:
        return not self.failed and not self.waited and self.effective_at is not None

    def __str__(self) -> str:
        slowest = max(call.seconds for call in self.calls)
        effect = (
            "did not take effect"
            if self.effective_at is None
            else f"in effect after {self.effective_at - self.changed_at:.1f} s"
        )
        counts = f"{len(self.calls):4} calls {self.failed:4} failed {self.waited:4} waited"
        return f"{counts}  slowest {slowest:5.2f} s  {effect}"


async def run(report: Report, cluster: Cluster) -> None:
    ours = Warmpool()
    executors = [ours, *await _fission(report, cluster)]
    report.line("loads", f"each takes {LOAD:g} s; a call slower than {WAITED:g} s counts as having waited")
    report.line("calls", f"by get and untap, never retried, and failed after {CALL_TIMEOUT} s at most")

    patience = report.size(20, 15)
    report.line("one function", f"20 calls a second; a call or a change is given {patience} s")
    felt = []
    for title, (change, annotations) in CHANGES.items():
        for executor in executors:
            outcome = await _one_function(cluster, executor, change, annotations, patience)
            report.line(f"{title}, {executor.name}", str(outcome))
            if executor is ours and not outcome.unfelt:
                felt.append(title)
    measure = f"{len(CHANGES) - len(felt)} of {len(CHANGES)} changes pass"
    report.verdict(measure + f"; not: {', '.join(felt)}" * bool(felt), TARGET, not felt)

    count, samples, patience = report.size((100, 7, 90), (10, 3, 30))
    title = f"one Secret under {count} functions"
    report.line(title, f"a pool of {POOL}, ready in {POD_START:g} s; the change is given {patience} s")
    for executor in executors:
        outcome, usual, during = await _shared_secret(cluster, executor, count, samples, patience)
        report.line(f"shared Secret, {executor.name}", str(outcome))
        report.line(
            f"other cold starts, {executor.name}", f"{_summary(usual)}; in the rollout {_summary(during)}"
        )
        if executor is ours:
            report.verdict(
                f"{title}: {outcome.failed} calls fail, {outcome.waited} wait", TARGET, outcome.unfelt
            )
            ratio = _median(during) / _median(usual)
            met = ratio <= 2 and all(call.pod for call in [*usual, *during])
            report.verdict(
                f"an unrelated cold start meanwhile: {ratio:.2f} times its usual", "at most 2", met
            )


async def _fission(report: Report, cluster: Cluster) -> list[Executor]:
    try:
        stock = StockFission(Release.find())
    except UserError as reason:
        report.skipped("changes, the comparison with Fission", str(reason))
        return []
    await stock.install_crds(cluster)
    return [stock]


async def _one_function(
    cluster: Cluster,
    executor: Executor,
    change: Callable[[Edits], Awaitable[Effect]],
    annotations: Json,
    patience: float,
) -> Outcome:
    names = [edits.FUNCTION]
    async with _warm(cluster, executor, names, [], annotations, patience) as (space, callers):
        space.node.on_load(space.name, delay=LOAD)
        editor = Edits(space, executor, patience)
        async with callers.steadily(names, every=0.05) as calls:
            await asyncio.sleep(BEFORE)
            changed_at = time.monotonic()
            effect = await change(editor)
            await _see_through(effect, calls, changed_at + patience)
        return Outcome(calls, changed_at, effect(calls))


async def _shared_secret(
    cluster: Cluster, executor: Executor, count: int, samples: int, patience: float
) -> tuple[Outcome, list[Call], list[Call]]:
    """Also the unrelated cold starts before and during the rollout. Those functions load at once."""
    names = [f"user-{number}" for number in range(count)]
    unrelated = [f"unrelated-{number}" for number in range(2 * samples)]
    async with _warm(cluster, executor, names, unrelated, {}, patience) as (space, callers):
        space.node.hold_readiness(space.name, delay=POD_START)
        for function in await space.list("Function"):
            if function["metadata"]["name"] in names:
                space.node.on_load(function, delay=LOAD)

        async def cold_starts(functions: Sequence[str]) -> list[Call]:
            async def start(turn: int, name: str) -> Call:
                await asyncio.sleep(turn * SPACING)
                return await callers.call(name)

            return await asyncio.gather(*(start(turn, name) for turn, name in enumerate(functions, 1)))

        async with callers.steadily(names, every=2) as calls:
            usual = await cold_starts(unrelated[:samples])
            await _full_pool(space)
            changed_at = time.monotonic()
            effect = await Edits(space, executor, patience).secret()
            during, _ = await asyncio.gather(
                cold_starts(unrelated[samples:]), _see_through(effect, calls, changed_at + patience)
            )
        effective_at = effect(calls)
        during = [call for call in during if effective_at is None or call.began < effective_at]
        return Outcome(calls, changed_at, effective_at), usual, during


@contextlib.asynccontextmanager
async def _warm(
    cluster: Cluster,
    executor: Executor,
    names: Sequence[str],
    unrelated: Sequence[str],
    annotations: Json,
    patience: float,
) -> AsyncIterator[tuple[Space, Callers]]:
    """A new namespace and executor, with a full pool and a loaded pod for each of `names`."""
    async with Space(cluster) as space:
        await space.environment(edits.ENVIRONMENT, poolsize=POOL, terminationGracePeriod=GRACE)
        await space.create("Secret", edits.SECRET, stringData={"password": "old"})
        await space.create("ConfigMap", edits.CONFIG_MAP, data={"mode": "old"})
        version = (await space.package(edits.PACKAGE, edits.ENVIRONMENT))["metadata"]["resourceVersion"]
        reference = {"name": edits.PACKAGE, "namespace": space.name, "resourceversion": version}
        spec: Json = {
            "package": {"packageref": reference, "functionName": "main.main"},
            "annotations": annotations,
            **ONE_POD,  # or Fission would load one more pod for each call that arrives during a load
        }
        mounts: Json = {"secrets": [edits.SECRET], "configmaps": [edits.CONFIG_MAP]}
        await each(names, lambda name: space.function(name, edits.ENVIRONMENT, None, **spec, **mounts))
        await each(unrelated, lambda name: space.function(name, edits.ENVIRONMENT, None, **spec))

        async with executor.serving(space) as router:
            callers = Callers(space, router, min(patience, CALL_TIMEOUT))
            async with callers.watching():
                await _full_pool(space)
                if not all(call.pod for call in await each(names, callers.call, at_once=POOL)):
                    raise UserError(f"{executor.name} failed a function's first call, before any change")
                await _full_pool(space)
                yield space, callers
    await cluster.node.restore()


async def _full_pool(space: Space) -> None:
    def full() -> bool:
        pods = space.node.pods(space.name)
        return sum(is_ready(pod.manifest) and not (pod.loads or pod.deleted) for pod in pods) >= POOL

    await eventually(full, what="a full pool")


async def _see_through(effect: Effect, calls: Sequence[Call], deadline: float) -> None:
    """Waits for the effect, and then some more, in case it does not last or callers feel it late."""
    while effect(calls) is None and time.monotonic() < deadline:
        await asyncio.sleep(0.25)
    await asyncio.sleep(AFTER)


def _median(calls: Sequence[Call]) -> float:
    return statistics.median(call.seconds for call in calls)


def _summary(calls: Sequence[Call]) -> str:
    slowest, failed = max(call.seconds for call in calls), sum(not call.pod for call in calls)
    times = f"median {1000 * _median(calls):.1f} ms, slowest {1000 * slowest:.1f} ms"
    return f"{times}, {failed} of {len(calls)} failed"
