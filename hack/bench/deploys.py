"""What callers feel of bad code, beside stock Fission, and that sound code is never taken for it."""

import asyncio
import contextlib
from collections import Counter
from dataclasses import dataclass

from hack.bench import gateway as gateways
from hack.bench.common import each
from hack.bench.deployed import RUNTIME, TIMEOUT, Call, Deployed, answers_again, sound_code
from hack.bench.gateway import Gateway, Side
from hack.bench.report import Report
from hack.node.cluster import Node
from hack.waiting import eventually
from shared import labels
from shared.wire import Json

RATE = 10  # calls a second, to each function
# One pod takes all of a function's calls. Otherwise each slow moment would ask the one node for ten more pods
# a second, whose starts would starve the pods that serve.
LIMITS: Json = {"requestsPerPod": 100, "concurrency": 3}
POOL = 3
MEMORY = {"resources": {"limits": {"memory": "128Mi"}, "requests": {"memory": "64Mi"}}}
WATCHED, AFTER_THE_GATE = 20, 8  # seconds for which calls go on: after a deploy, and after `warmpool wait`
AT_ONCE = 2  # deploys. Beside more, two cores cannot start pods and answer calls too
WAY_BACK = 15  # seconds
OLD = "old"

BAD_CODE = {
    "does not import": "import no_such_module",
    "raises": "def main():\n    raise RuntimeError",
    "hangs": "import time\ndef main():\n    time.sleep(3600)",
    "exits": "import os\ndef main():\n    os._exit(3)",
    "runs out of memory": "def main():\n    return str(len(b'x' * 2**30))",
    "exits after loading": "import os, threading\nthreading.Timer(4, os._exit, [3]).start()\n"
    + sound_code("new"),
}
UNSEEN_BY_A_CHECK = {"exits after loading"}


@dataclass(frozen=True)
class Outcome:
    calls: list[Call]
    refusal: str  # the reason in `Serving`, if `warmpool wait` failed with that

    @property
    def failed(self) -> list[Call]:
        return [call for call in self.calls if call.failed]

    @property
    def way_back(self) -> float | None:
        """Seconds from the end of the first failed call until the old code answers for good."""
        if (back := answers_again(self.calls, OLD)) is None:
            return None
        return max(0, back - min((call.ended for call in self.failed), default=back))

    def __str__(self) -> str:
        back = "not back" if self.way_back is None else f"back after {self.way_back:.1f} s"
        return (
            f"{_failures(self.calls)}; old code {back if self.failed or self.way_back is None else 'serves'}"
        )


def _failures(calls: list[Call]) -> str:
    statuses = Counter(call.status for call in calls if call.failed)
    which = ", ".join(f"{count} with {status or 'no answer'}" for status, count in sorted(statuses.items()))
    return f"{statuses.total()} of {len(calls)} calls failed" + f" ({which})" * bool(which)


async def bad(report: Report, node: Node) -> None:
    async with gateways.installed(node, {}) as gateway:
        theirs, ours = gateway.sides
        await gateway.environment(RUNTIME, POOL, **MEMORY)
        await _with_a_check(report, gateway)
        await _without_a_check(report, gateway)
        await _hung_calls(report, gateway, ours, "leases")
        await _bad_deploys(report, gateway, theirs, "Fission")
        await _hung_calls(report, gateway, theirs, "Fission")
        await gateway.install_warmpool({"fission": {"functionServices": True}})
        await _hung_calls(report, gateway, ours, "function Services")


async def _with_a_check(report: Report, gateway: Gateway) -> None:
    outcomes = await _bad_deploys(report, gateway, gateway.sides[1], "check", check=True)
    failed = sum(len(outcome.failed) for case, outcome in outcomes.items() if case not in UNSEEN_BY_A_CHECK)
    report.verdict(f"bad deploys that a check can see: {failed} calls failed", "none", not failed)
    _judge_gate(report, "with a check", outcomes)


async def _without_a_check(report: Report, gateway: Gateway) -> None:
    outcomes = await _bad_deploys(report, gateway, gateway.sides[1], "safe")
    longest = max(float("inf") if item.way_back is None else item.way_back for item in outcomes.values())
    measure = f"bad deploys without a check: the old code is back after at most {longest:.1f} s"
    report.verdict(measure, f"{WAY_BACK} s", longest <= WAY_BACK)
    _judge_gate(report, "without a check", outcomes)


def _judge_gate(report: Report, title: str, outcomes: dict[str, Outcome]) -> None:
    stopped = sum(bool(outcome.refusal) for outcome in outcomes.values())
    measure = f"bad deploys {title}: `warmpool wait` stops {stopped} of {len(outcomes)}"
    report.verdict(measure, "all", stopped == len(outcomes))


async def _bad_deploys(
    report: Report, gateway: Gateway, side: Side, title: str, *, check: bool = False
) -> dict[str, Outcome]:
    is_ours = side is gateway.sides[1]

    async def deploy(case: str) -> Outcome:
        function, refusal = Deployed(gateway, side, _name(title, case)), ""
        await _start(gateway, [function], LIMITS)
        if is_ours:
            await function.make_safe(check=check)
        async with function.called(RATE) as calls:
            await asyncio.sleep(3)
            await function.update(BAD_CODE[case])
            watched = asyncio.create_task(asyncio.sleep(WATCHED))
            if is_ours:
                passed, _ = await function.wait()
                serving = await function.serving()
                refusal = serving["reason"] if not passed and serving.get("status") == "False" else ""
                await asyncio.sleep(AFTER_THE_GATE)
            await watched
        outcome = Outcome(calls, refusal)
        gate = f"; wait fails with {refusal}" if refusal else "; wait does not tell"
        report.line(f"{case}, {title}", f"{outcome}{gate * is_ours}")
        return outcome

    outcomes: dict[str, Outcome] = {}
    for start in range(0, len(BAD_CODE), AT_ONCE):
        cases = list(BAD_CODE)[start : start + AT_ONCE]
        outcomes.update(zip(cases, await each(cases, deploy), strict=True))
        await gateway.clear()
    return outcomes


async def _hung_calls(report: Report, gateway: Gateway, side: Side, title: str) -> None:
    """With room for one pod the others must wait for its replacement. With two, they need not."""
    for concurrency in (1, 2):
        function = Deployed(gateway, side, _name(title, f"hung {concurrency}"))
        (load,) = await _start(gateway, [function], {"concurrency": concurrency})
        await asyncio.sleep(2 * TIMEOUT)  # it is in its Service, and no longer new
        hanging = asyncio.create_task(function.call("hang"))
        await asyncio.sleep(1 / RATE)
        async with function.called(RATE) as calls:
            hung = await hanging
            await asyncio.sleep(3 * TIMEOUT)
        back = answers_again(calls, OLD)
        seconds = float("inf") if back is None else back - hung.sent
        measure = "not again" if back is None else f"again after {seconds:.2f} s"
        label = f"hung call, {title}, concurrency {concurrency}"
        report.line(label, f"{_failures(calls)}; calls succeed {measure}")
        if side is gateway.sides[1]:
            target = f"the timeout of {TIMEOUT} s and a cold start of {load:.2f} s"
            report.verdict(f"{label}: calls succeed {measure}", target, seconds <= TIMEOUT + load)
        await gateway.clear()


async def _start(gateway: Gateway, functions: list[Deployed], limits: Json) -> list[float]:
    """Makes them, and gives each one's cold start in seconds."""
    await each(functions, lambda function: function.create(OLD, limits))
    calls = []
    for number, function in enumerate(functions):
        if number % POOL == 0:
            await gateway.filled(RUNTIME, POOL)
        calls.append(await function.first_call())
    await gateway.filled(RUNTIME, POOL)
    return [call.ended - call.sent for call in calls]


def _name(title: str, case: str) -> str:
    return f"{title} {case}".lower().replace(" ", "-")


# Sound deploys

PROBATION = 15  # seconds, in place of a minute
SOUND_RATE = 5
TROUBLES = ("a deleted pod", "a failover", "a killed runtime", "nothing", "a deleted pod")  # by round


async def sound(report: Report, node: Node) -> None:
    async with gateways.installed(node, {"controller": {"probation": f"{PROBATION}s"}}) as gateway:
        await gateway.environment(RUNTIME, POOL, **MEMORY)
        await _sound_deploys(report, gateway)


async def _sound_deploys(report: Report, gateway: Gateway) -> None:
    """Every other function has a check, and the callers of every third get only 404s."""
    functions = [Deployed(gateway, gateway.sides[1], f"sound-{n}") for n in range(report.size(10, 3))]
    await _start(gateway, functions, LIMITS)
    served = 0
    async with contextlib.AsyncExitStack() as stack:
        traffic = []
        for number, function in enumerate(functions):
            await function.make_safe(check=number % 2 == 0)
            query = "missing" if number % 3 == 0 else ""
            traffic.append(await stack.enter_async_context(function.called(SOUND_RATE, query)))
        for number, trouble in enumerate(TROUBLES):
            await gateway.filled(RUNTIME, POOL)
            for calls in traffic:
                calls.clear()
            passed, met = await _round(report, functions, f"v{number}", trouble)
            served += passed
            failures = _failures([call for calls in traffic for call in calls])
            report.line(f"{trouble}, met by {met}", f"{passed} of {len(functions)} proven; {failures}")
    events = await gateway.space.events("RolledBack")
    undone = [event for event in events if event["involvedObject"]["name"].startswith("sound-")]
    for event in undone:
        report.line(event["involvedObject"]["name"], event["message"])
    total = len(functions) * len(TROUBLES)
    measure = f"{total} sound deploys: {served} proven, {len(undone)} rolled back"
    report.verdict(measure, "all, and none", served == total and not undone)
    await gateway.clear()


async def _round(report: Report, functions: list[Deployed], version: str, trouble: str) -> tuple[int, int]:
    """How many pass the gate and then answer with the new code, and how many met the trouble on probation."""

    async def deploy(function: Deployed) -> bool:
        await function.update(sound_code(version))
        passed, said = await function.wait()
        if not passed:
            report.line(function.name, said)
        return passed and (await function.call()).text == version

    async def on_probation(function: Deployed) -> bool:
        return (await function.serving()).get("reason") == "Probation"

    async def disturb(function: Deployed) -> bool:
        space = function.gateway.space
        await eventually(lambda: on_probation(function), 300, interval=0.5)
        await asyncio.sleep(PROBATION / 2)
        met = await on_probation(function)
        pods = await space.pods(labels.POOL, functionName=function.name)
        newest = max(pods, key=lambda pod: int(pod["metadata"]["labels"][labels.FUNCTION_GENERATION]))
        if trouble == "a deleted pod":
            await space.delete("Pod", newest, grace=0)
        else:
            await _kill(function.gateway, newest, RUNTIME)
        return met

    async def fail_over(gateway: Gateway) -> int:
        await eventually(lambda: on_probation(functions[len(functions) // 2]), 300, interval=0.5)
        met = sum(await each(functions, on_probation))
        (lease,) = await gateway.space.api.list("Lease", "warmpool")
        pods = await gateway.space.api.list("Pod", "warmpool")
        (leader,) = (pod for pod in pods if pod["metadata"]["name"] in lease["spec"]["holderIdentity"])
        await _kill(gateway, leader, "controller")
        return met

    deploys = asyncio.create_task(each(functions, deploy))
    if trouble == "a failover":
        met = await fail_over(functions[0].gateway)
    else:
        met = len(functions) if trouble == "nothing" else sum(await each(functions[::2], disturb))
    return sum(await deploys), met


async def _kill(gateway: Gateway, pod: Json, container: str) -> None:
    (status,) = (item for item in pod["status"]["containerStatuses"] if item["name"] == container)
    task = status["containerID"].removeprefix("containerd://")
    await asyncio.to_thread(
        gateway.node.run, "ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=9", task
    )
