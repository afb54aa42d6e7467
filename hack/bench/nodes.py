"""What callers feel as nodes leave or go silent: three real nodes, with stock Fission beside us."""

import asyncio
import contextlib
import itertools
import math
import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from dataclasses import dataclass, field

from hack import evictions
from hack.bench import gateway as gateways
from hack.bench import usage
from hack.bench.common import each
from hack.bench.deployed import RUNTIME, Call, Deployed
from hack.bench.gateway import Gateway
from hack.bench.report import Report
from hack.namespace import is_ready, name_of
from hack.node import images, workers
from hack.node.cluster import Node
from hack.node.workers import Worker
from hack.waiting import eventually
from shared import labels
from shared.wire import Json

THEIRS, OURS = 0, 1
POOL = 6  # so each worker has an idle pod for each function
LOAD = 2  # seconds that a function takes to load
EMPTY_WITHIN, FOUND_WITHIN, OUTAGE, SATURATION = 60, 5, 60, 120  # seconds
Emptying = Callable[[Worker], Coroutine[None, None, None]]
TAINT = "karpenter.sh/disrupted:NoSchedule"
# By name: `requestsPerPod`, `concurrency`, and calls a second
FUNCTIONS = {"shared": (100, 2, 2), "wide": (10, 3, 2), "single": (1, 3, 1)}

# The runtime takes one call at a time, so a second one shows as unread bytes at its port. To look costs
# more CPU than a pod gets while many others start, so it does only when asked.
CODE = f"""
import time
from flask import request
time.sleep({LOAD})
loaded = time.monotonic()

def main():
    time.sleep(0.2)
    rows = [line.split() for line in open("/proc/net/tcp")][1:] if "look" in request.args else []
    waiting = [row for row in rows if row[1].endswith(":22B8") and row[3] == "01" and row[4][9:] != "0" * 8]
    return "%s %f" % ("crowded" if waiting else "alone", loaded)
"""


@dataclass
class Outcome:
    began: float = 0  # the event
    theirs: list[Call] = field(default_factory=list)
    ours: list[Call] = field(default_factory=list)
    crowded: int = 0  # calls to our `single` that met another in their pod

    def __str__(self) -> str:
        sides = {"warmpool": self.ours, "Fission": self.theirs}
        felt = sorted(call.sent - self.began for call in self.ours if _failed([call]) or _waited([call]))
        when = f"; ours were sent from {felt[0]:.1f} to {felt[-1]:.1f} s" if felt else ""
        counts = "; ".join(
            f"{name}: {_failed(calls)} of {len(calls)} failed, {_waited(calls)} waited,"
            f" slowest {max(call.ended - call.sent for call in calls):.1f} s"
            for name, calls in sides.items()
            if calls
        )
        return counts + when

    @property
    def unfelt(self) -> bool:
        return not (_failed(self.ours) or _waited(self.ours))


def _failed(calls: list[Call]) -> int:
    return sum(call.status != 200 for call in calls)


def _waited(calls: list[Call]) -> int:
    """For a load: those that were sent before their pod had loaded, by the clock that all nodes share."""
    return sum(call.status == 200 and call.sent < float(call.text.split()[1]) for call in calls)


def _felt(calls: list[Call]) -> str:
    return f"{_failed(calls)} failed, {_waited(calls)} waited"


class Site:
    def __init__(self, gateway: Gateway, machines: list[Worker]) -> None:
        self.gateway = gateway
        self.api = gateway.space.api
        self._machines = machines
        self._serial = itertools.count()

    async def kubectl(self, command: str) -> None:
        await asyncio.to_thread(self.gateway.node.run, "kubectl", *command.split())

    async def leader(self) -> Json | None:
        (lease,) = await self.api.list("Lease", "warmpool")
        return await self.api.find(
            "Pod", lease["spec"]["holderIdentity"].partition("_")[0] or "none", "warmpool"
        )

    async def pods_on(self, worker: Worker) -> list[Json]:
        return await self.api.list("Pod", fields=f"spec.nodeName={worker.name}")

    async def function(self, side: int, name: str, **limits: int) -> Deployed:
        function = Deployed(self.gateway, self.gateway.sides[side], f"{name}-{next(self._serial)}")
        await self.gateway.literal(function.name, RUNTIME, CODE)
        await self.gateway.space.function(function.name, RUNTIME, None, functionTimeout=20, **limits)
        await self.gateway.route(function.name)
        return function

    async def victim(self, *, has_leader: bool) -> Worker:
        """Each worker gets one controller and one webhook, as after an install."""
        for component in ("controller", "webhook"):
            await eventually(lambda: self._are_apart(component), 240, interval=1)  # noqa: B023
        leading = (await eventually(self.leader))["spec"]["nodeName"]
        return next(worker for worker in self._machines if (worker.name == leading) == has_leader)

    async def _are_apart(self, component: str) -> bool:
        pods = await self.api.list("Pod", "warmpool", labels=f"app.kubernetes.io/component={component}")
        if len(pods) != 2 or not all(
            is_ready(pod) and "deletionTimestamp" not in pod["metadata"] for pod in pods
        ):
            return False
        if not (apart := pods[0]["spec"]["nodeName"] != pods[1]["spec"]["nodeName"]):
            await self.api.delete("Pod", name_of(pods[0]), "warmpool")
        return bool(apart)

    @contextlib.asynccontextmanager
    async def called(
        self, victim: Worker, sides: Sequence[int] = (THEIRS, OURS), query: str = ""
    ) -> AsyncIterator[Outcome]:
        """These sides' functions are warm on the victim, and so is half of their pools. Another side has no
        pod there, and no calls."""
        (other,) = (worker for worker in self._machines if worker is not victim)
        async with self._closed(other):
            for side in sides:
                await self._delete_idle(side, other)
            functions = {
                (side, name): await self.function(side, name, requestsPerPod=per_pod, concurrency=pods)
                for side in sides
                for name, (per_pod, pods, _) in FUNCTIONS.items()
            }
            await self.gateway.filled(RUNTIME, POOL)
            await each(functions.values(), Deployed.first_call)
        async with self._closed(victim):
            for side in (THEIRS, OURS):
                await self._delete_idle(side, victim, but=POOL // 2 if side in sides else 0)
        await usage.calm()
        outcome = Outcome()
        async with contextlib.AsyncExitStack() as stack:
            calls = {
                key: await stack.enter_async_context(function.called(FUNCTIONS[key[1]][2], query))
                for key, function in functions.items()
            }
            await asyncio.sleep(5)
            outcome.began = time.monotonic()
            yield outcome
            ended = time.monotonic()
        for (side, _), made in calls.items():
            (outcome.ours if side == OURS else outcome.theirs).extend(
                c for c in made if outcome.began <= c.ended and c.sent <= ended
            )
        outcome.crowded = sum(call.text.startswith("crowded") for call in calls.get((OURS, "single"), ()))

    @contextlib.asynccontextmanager
    async def _closed(self, worker: Worker) -> AsyncIterator[None]:
        """To new pods, until the pools are full again."""
        await self.kubectl(f"taint node {worker.name} bench:NoSchedule")
        yield
        await self.gateway.filled(RUNTIME, POOL)
        await self.kubectl(f"taint node {worker.name} bench-")

    async def _delete_idle(self, side: int, worker: Worker, but: int = 0) -> None:
        pods = await self.gateway.space.pods(self.gateway.sides[side].idle)
        there = [pod for pod in pods if pod["spec"].get("nodeName") == worker.name]
        await each(there[but:], lambda pod: self.gateway.space.delete("Pod", pod, grace=1))

    async def reset(self, victim: Worker) -> None:
        await asyncio.to_thread(victim.restore)
        await self.kubectl(f"wait --for=condition=Ready node/{victim.name} --timeout=120s")
        await self.api.patch("Node", victim.name, "", {"spec": {"unschedulable": False, "taints": None}})
        await self.gateway.clear()


async def run(report: Report, node: Node) -> None:
    async with gateways.installed(node, {}) as gateway:  # so Fission's programs stay on the first node
        node.run(
            *workers.IMAGES,
            "tag",
            *(f"docker.io/library/{name}" for name in (images.WARMPOOL, "warmpool:next")),
        )
        with workers.started(node) as machines:
            placed: Json = {name: {"nodeSelector": workers.LABEL} for name in ("controller", "webhook")}
            await gateway.install_warmpool(placed)
            await gateway.environment(
                RUNTIME, POOL, runtime={"podspec": {"containers": [], "nodeSelector": workers.LABEL}}
            )
            site = Site(gateway, machines)
            for has_leader, how in itertools.product((True, False), (Worker.cut, Worker.kill)):
                await _outage(report, site, how, has_leader=has_leader)
            await _departures(report, site)
            await _upgrade(report, site, placed | {"image": {"tag": "next"}})
            await _saturation(report, site)


async def _departures(report: Report, site: Site) -> None:
    async def drain(victim: Worker) -> None:
        await site.kubectl(f"drain {victim.name} --force --delete-emptydir-data --timeout=200s")

    async def evict(victim: Worker) -> None:
        pods = await site.pods_on(victim)
        await each(pods, lambda pod: evictions.evict(site.api, pod), at_once=len(pods))

        async def gone() -> bool:
            return not {name_of(pod) for pod in pods} & {name_of(pod) for pod in await site.pods_on(victim)}

        await eventually(gone, 200, interval=0.5)

    async def taint_and_evict(victim: Worker) -> None:
        await site.kubectl(f"taint node {victim.name} {TAINT}")
        await evict(victim)

    await _departure(report, site, "a drain", drain)
    await _departure(report, site, "a drain, under a cold start every 6 s", drain, cold_starts=10)
    await _departure(report, site, "a taint and evictions", taint_and_evict)
    await _departure(report, site, "evictions alone", evict)


async def _departure(report: Report, site: Site, title: str, empty: Emptying, cold_starts: int = 0) -> None:
    """The sides take turns. Together they start more pods than two cores can in a minute."""
    for side in (THEIRS, OURS):
        victim = await site.victim(has_leader=side == OURS)
        cold = [await site.function(side, "cold") for _ in range(cold_starts)]
        async with site.called(victim, [side]) as outcome, asyncio.TaskGroup() as tasks:
            emptying = tasks.create_task(empty(victim))
            started = []
            for function in cold:
                if not emptying.done():
                    started.append(tasks.create_task(function.call()))
                    await asyncio.wait([emptying], timeout=6)
            await emptying
            seconds = time.monotonic() - outcome.began
            await asyncio.sleep(3 if side == OURS else 20 - seconds)  # Fission's calls suffer afterwards
        cold_failed = _failed([task.result() for task in started])
        report.line(
            title, f"{outcome}" + f"; {cold_failed} of {len(started)} cold starts failed" * bool(cold)
        )
        await site.reset(victim)
    met = outcome.unfelt and not cold_failed and seconds <= EMPTY_WITHIN
    measure = f"{title}: {_felt(outcome.ours)}, empty after {seconds:.0f} s"
    report.verdict(measure, f"none, and {EMPTY_WITHIN} s", met)


async def _outage(report: Report, site: Site, how: Callable[[Worker], None], *, has_leader: bool) -> None:
    title = (
        f"a worker {'is killed' if how is Worker.kill else 'goes silent'}" + ", with the leader" * has_leader
    )
    victim = await site.victim(has_leader=has_leader)

    async def leads_elsewhere() -> bool:
        return bool((leader := await site.leader()) and leader["spec"]["nodeName"] != victim.name)

    async with site.called(victim) as outcome:
        await asyncio.to_thread(how, victim)
        await eventually(leads_elsewhere, interval=0.1)
        failover = time.monotonic() - outcome.began if has_leader else 0
        await asyncio.sleep(report.size(OUTAGE, 25) - failover)
    last = max((call.sent - outcome.began for call in outcome.ours if call.status != 200), default=-math.inf)
    ours, theirs = _failed(outcome.ours), _failed(outcome.theirs)
    report.line(title, f"{outcome}" + f"; a new leader after {failover:.1f} s" * has_leader)
    latest = f", the last sent after {last:.1f} s" * bool(ours)
    met = last <= failover + FOUND_WITHIN and ours <= theirs / 10
    report.verdict(
        f"{title}: {ours} failed{latest}", f"{failover + FOUND_WITHIN:.1f} s, and a tenth of {theirs}", met
    )
    await site.reset(victim)


async def _upgrade(report: Report, site: Site, values: Json) -> None:
    victim = await site.victim(has_leader=True)
    async with site.called(victim, query="look") as outcome:
        await site.gateway.install_warmpool(values)
        await asyncio.sleep(15)  # for the idle pods to be replaced
    report.line("an upgrade", str(outcome))
    felt = f"{_felt(outcome.ours)}, {outcome.crowded} shared a pod"
    report.verdict(f"an upgrade: {felt}", "none", outcome.unfelt and not outcome.crowded)
    await site.reset(victim)


async def _saturation(report: Report, site: Site) -> None:
    """The busy loops run in the pods' own cgroup, as a neighbour's would."""
    victim = await site.victim(has_leader=True)
    seconds, selector = report.size(SATURATION, 20), f"{labels.POOL},{labels.FUNCTION_UID}"
    loop = f"import time\nend = time.time() + {seconds}\nwhile time.time() < end: pass"
    command = (
        "sh",
        "-c",
        'echo 0 >/sys/fs/cgroup/cpu/pods/cgroup.procs; exec "$@"',
        "sh",
        sys.executable,
        "-c",
        loop,
    )
    async with site.called(victim) as outcome:
        before = set(map(name_of, await site.gateway.space.pods(selector)))
        await asyncio.gather(*(asyncio.to_thread(victim.run, *command) for _ in range(4)))
        serving = await site.gateway.space.pods(selector)
        replaced = before - {
            name_of(pod) for pod in serving if labels.LOADED in pod["metadata"]["annotations"]
        }
    report.line("both cores saturated", str(outcome))
    report.verdict(
        f"both cores saturated for {seconds} s: {len(replaced)} pods replaced", "none", not replaced
    )
