"""`make demo`: one function's life on a throwaway local cluster. Each step checks what it shows."""

import asyncio
import collections
import difflib
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import yaml
from rich.console import Console

from hack import ROOT, manifests, tools
from hack.api import ApiError
from hack.local.cluster import Cluster, local_cluster
from hack.local.node import REAL_IMAGE
from hack.local.programs import Controller
from hack.namespace import Namespace, name_of
from hack.router import Refused
from hack.waiting import eventually
from shared import labels
from shared.errors import UserError
from shared.wire import Json

MANIFESTS, PATCH = ROOT / "examples/hello.yaml", ROOT / "examples/pod-spec-patch.yaml"
POOL_SIZE, GREETING = 2, "Hello, world!\n"  # as in those manifests
IDLE_TIMEOUT = 5
CALLERS, LOAD_SECONDS, NEW_GREETING = 4, 2, "Hello again!\n"
NEW_CODE = f"import time\ntime.sleep({LOAD_SECONDS})\n\ndef main():\n    return {NEW_GREETING!r}\n"

console = Console(highlight=False, markup=False, soft_wrap=True)


def step(title: str) -> None:
    console.print(f"\n{title}", style="bold")


def say(text: str, style: str = "") -> None:
    console.print(f"  {text}", style=style)


def check(condition: object, failure: str) -> None:
    if not condition:
        raise UserError(failure)


async def demo(folder: Path) -> None:
    step("1. Start etcd, the Kubernetes API server, warmpool's webhook and its controller")
    tools.prefix("local")
    patch = f"--pod-spec-patch={PATCH}"
    async with local_cluster(folder, webhook=[patch]) as cluster:
        say(f"Kubernetes {tools.KUBERNETES} is at {cluster.api.url}")
        controller = await cluster.controller(patch, "--reaper-interval=1s", "--probation=3s")
        try:
            say(f"the controller is at {controller.url}")
            await show(cluster, controller)
        finally:
            await controller.close()


async def show(cluster: Cluster, controller: Controller) -> None:
    space = Namespace(cluster.api, "default", REAL_IMAGE)

    step(f"2. Apply {MANIFESTS.relative_to(ROOT)}, and the pool warms")
    environment, package, function = yaml.safe_load_all(MANIFESTS.read_text())
    environment["spec"]["terminationGracePeriod"] = 1  # the defaults would make the last step take minutes
    function["spec"]["idletimeout"] = IDLE_TIMEOUT
    function["spec"]["requestsPerPod"] = CALLERS
    environment, _, function = [await cluster.api.create(item) for item in (environment, package, function)]
    pool = await space.warm(environment, POOL_SIZE)
    for pod in pool:
        say(f"{name_of(pod)} is ready, with no function yet")

    step(f"3. What the webhook changed in each pod, given {PATCH.relative_to(ROOT)}")
    changes = await admission_changes(space, pool[0])
    check(changes and labels.STAMP in pool[0]["metadata"]["annotations"], "the webhook changed nothing")
    for line in changes:
        say(line, {"+": "green", "-": "red"}.get(line[0], "dim"))

    step("4. Call the function twice, as Fission's router would")
    address = await timed_call(controller, function, "cold")
    check(await timed_call(controller, function, "warm") == address, "the warm call went to another pod")
    used = cluster.node.pod(address)
    check(used.name in map(name_of, pool), "the function did not run in a pod from the pool")
    say(f"both ran in {used.name}")

    step("5. The pool refills")

    async def left_the_pool() -> bool:
        return used.name not in map(name_of, await space.idle(environment))

    await eventually(left_the_pool, what="the used pod to leave the pool")
    for pod in await space.warm(environment, POOL_SIZE):
        say(f"{name_of(pod)} is ready{'' if name_of(pod) in map(name_of, pool) else ' (new)'}")

    step(f"6. Deploy new code that takes {LOAD_SECONDS} s to load, while {CALLERS} callers keep calling")
    await deploy_under_traffic(space, controller, function)

    step(f"7. After {IDLE_TIMEOUT} s without a call, the function's pod is reaped")

    async def reaped() -> bool:
        return not await space.pods(terminating=True, functionName=name_of(function))

    await eventually(reaped, what="the idle pod to be reaped")
    say("only the pool's pods are left")


async def deploy_under_traffic(space: Namespace, controller: Controller, function: Json) -> None:
    await space.patch("Function", function, {"metadata": {"annotations": {labels.ROLLOUT: "safe"}}})
    say(f"with the annotation {labels.ROLLOUT}=safe, the old pod serves until the new one has loaded")
    await controller.call(function)  # in case its pod has been reaped by now
    waited = await seconds_waited(controller)
    answers: collections.Counter[str] = collections.Counter()
    durations: list[float] = []
    done = asyncio.Event()

    async def caller() -> None:
        while not done.is_set():
            began = time.perf_counter()
            try:
                answers[(await controller.call(function)).text] += 1
            except (Refused, aiohttp.ClientError, TimeoutError) as error:
                answers[repr(error)] += 1
            durations.append(time.perf_counter() - began)
            await asyncio.sleep(0.02)

    callers = [asyncio.create_task(caller()) for _ in range(CALLERS)]
    try:
        await eventually(lambda: answers[GREETING] >= 50, what="calls to the old code")
        # The two edits that `fission function update` makes.
        package = await space.patch(
            "Package", function, {"spec": {"deployment": manifests.literal(NEW_CODE)}}
        )
        reference = {"resourceversion": package["metadata"]["resourceVersion"]}
        function = await space.patch("Function", function, {"spec": {"package": {"packageref": reference}}})
        await eventually(lambda: answers[NEW_GREETING] >= 100, what="calls to the new code")
    finally:
        done.set()
        await asyncio.gather(*callers)

    old, new, slowest = answers.pop(GREETING), answers.pop(NEW_GREETING), max(durations)
    say(f"{len(durations)} calls: {old} got the old code, {new} the new, and {answers.total()} failed")
    say(f"the slowest took {slowest * 1000:.0f} ms")
    check(not answers, f"calls failed during the deploy: {dict(answers)}")
    check(await seconds_waited(controller) == waited, "a caller waited for the new code to load")


async def seconds_waited(controller: Controller) -> float:
    """For a pod, by all callers so far."""
    (function,) = (await controller.read("/v2/status")).json()["functions"]
    return float(function["usage"]["waitedSeconds"])


async def admission_changes(space: Namespace, pod: Json) -> list[str]:
    """The pod against a dry run of its template that the webhook does not see, for lack of our label."""
    (deployment,) = await space.list("Deployment")
    template = deployment["spec"]["template"]
    metadata = {"name": "plain", "namespace": space.name, "annotations": template["metadata"]["annotations"]}
    plain = await space.api.create({"kind": "Pod", **template, "metadata": metadata}, dryRun="All")

    def lines(pod: Json) -> list[str]:
        # The scheduler and the controller write these two after admission.
        spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
        notes = {key: value for key, value in pod["metadata"]["annotations"].items() if key != labels.TERM}
        return yaml.safe_dump({"annotations": notes, "spec": spec}, width=1000).splitlines()

    diff = list(difflib.unified_diff(lines(plain), lines(pod), n=0, lineterm=""))[2:]
    return ["..." if line.startswith("@@") else line for line in diff][1:]


async def timed_call(controller: Controller, function: Json, kind: str) -> str:
    began = time.perf_counter()
    address = await controller.get(function)
    lent = time.perf_counter()
    reply = await controller.invoke(function, address)
    ended = time.perf_counter()
    await controller.untap(function, address)
    check((reply.status, reply.text) == (200, GREETING), f"the {kind} call got {reply.status} {reply.text!r}")
    say(
        f"{kind}: {reply.text!r} in {(ended - began) * 1000:.1f} ms,"
        f" of which {(lent - began) * 1000:.1f} ms to get a pod"
    )
    return address


def main() -> int:
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="warmpool-") as folder:
        try:
            asyncio.run(demo(Path(folder)))
        except KeyboardInterrupt:
            console.print("\nInterrupted. The cluster is stopped.")
            return 130
        except (UserError, AssertionError, ApiError, Refused, aiohttp.ClientError, TimeoutError) as error:
            for log in Path(folder).glob("controller-*.log"):
                print(*log.read_text().splitlines()[-20:], sep="\n", file=sys.stderr)
            print(f"\nThe demo failed: {str(error) or repr(error)}", file=sys.stderr)
            return 1
    step(f"Done in {time.monotonic() - began:.0f} s. `make cluster` leaves a cluster running for you to try.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
