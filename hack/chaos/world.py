"""What is under test: two controllers, each behind a fault proxy, with their Environments and Functions."""

import asyncio
import contextlib
import itertools
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, TypeVar

from hack import manifests
from hack.api import UNREACHABLE, ApiError
from hack.chaos.contents import BROKEN, SECRET
from hack.chaos.history import Answer, BadDeploy, Change, Lease, Losses, Span
from hack.local.faults import Fault
from hack.local.programs import Controller
from hack.local.router_metrics import RouterMetrics
from hack.local.space import Space
from hack.namespace import is_ready, name_of
from hack.waiting import eventually
from shared import labels
from shared.wire import Json

T = TypeVar("T")

PATIENCE = 180  # seconds; after the API server restarts, Kubernetes' own controllers back off for long
LEASE = 4  # seconds; on a busy machine a shorter one lapses with no fault at all
FLAGS = (
    f"--lease-duration={LEASE}s",
    "--reaper-interval=200ms",
    "--watch-timeout=10s",
    "--keep-failed-pods=10s",  # a pod that is kept for its log must be gone when leaks are judged
    "--probation=12s",  # time enough to read the routers' counts a few times
    "--pool-size-limit=8",
    "--namespace-pod-limit=48",
)
SIGNING_SECRET = "chaos" * 8

# Real pods are two processes each, so most pools are simulated.
BUSY = ("red", "blue")
INFINITE, REAL, QUIET, STEADY = "infinite", "real", "quiet", "steady"
MAX_POOL_SIZE = 5
ENVIRONMENTS: dict[str, Json] = {
    **{name: {"poolsize": 3} for name in BUSY},
    INFINITE: {"poolsize": 1, **manifests.SHARED},
    REAL: {"poolsize": 1, "real": True},
    QUIET: {"poolsize": 3},
    STEADY: {"poolsize": 1},  # its functions stay warm, so no caller takes the pod that a deploy needs
}

# The timeouts are short, since they bound how long a pod outlives its last call and its leader.
DEFAULTS: Json = {"functionTimeout": 2, "idletimeout": 1, "requestsPerPod": 1, "concurrency": 3}
ONE_POD: Json = {"requestsPerPod": 20, "concurrency": 1, "idletimeout": 15}
KINDS: dict[str, Json] = {
    "plain": {},
    "shared": {"requestsPerPod": 2, "concurrency": 2},
    "single": {"concurrency": 1},
    "once": {"onceOnly": True},
    "safe": {"annotations": {labels.ROLLOUT: "safe"}, "idletimeout": 5},
    "guarded": {"annotations": {labels.ROLLOUT: "safe"}, **ONE_POD},
    "checked": {"annotations": {labels.ROLLOUT: "safe", labels.CHECK: "/"}, **ONE_POD},
    "provisioned": {"annotations": {labels.PROVISIONED: "2"}},
    "lasting": {"requestsPerPod": 3, "concurrency": 1, "idletimeout": 8},
}
CALLED = {
    "red": ("plain", "shared", "single", "once", "safe"),
    "blue": ("plain", "shared", "single", "once", "safe", "provisioned"),
    STEADY: ("guarded", "checked"),
    INFINITE: ("plain", "shared"),
    REAL: ("lasting",),
}
GUARDED, CHECKED = f"{STEADY}-guarded", f"{STEADY}-checked"  # which are given bad code

# Answers as a simulated pod does. Each generation of a function has its own entry point, `main.g1` and so on.
CODE = """
import asyncio, os, pathlib

(file,) = pathlib.Path(os.environ["WARMPOOL_ROOT"]).glob("secrets/*/{secret}/password")
secrets = dict({secret}=dict(password=file.read_text()))
told = dict(pod=os.environ["HOSTNAME"], function="{name}", secrets=secrets)

def __getattr__(entry):
    if not entry.startswith("g"):
        raise AttributeError(entry)

    async def answer(request):
        await asyncio.sleep(float(request.query["sleep"]))
        return dict(told, generation=int(entry[1:]), entrypoint="main." + entry)

    return answer
"""


class Stalled(Exception):
    pass


def _time_of(record: Json) -> float:
    return datetime.fromisoformat(record["time"]).timestamp()


def terms_of(controller: Controller, died: float = math.inf) -> list[Span]:
    """When it believed that it led, which only its log can tell."""
    terms: list[Span] = []
    for record in controller.logged("leading"):
        at = _time_of(record)
        if record["message"] == "leading":
            terms.append(Span(at, died))
        elif record["message"] == "no longer leading" and terms and terms[-1].end == died:
            terms[-1] = Span(terms[-1].start, at)
    return terms


async def retried(call: Callable[[], Awaitable[T]]) -> T:
    """For our own calls to the API server, which another fault may have stopped."""
    async with asyncio.timeout(PATIENCE):
        while True:
            try:
                return await call()
            except ApiError as error:
                if error.status < 429:
                    raise
            except UNREACHABLE:
                pass
            await asyncio.sleep(0.2)


class World:
    def __init__(self, space: Space) -> None:
        self.space = space
        self.node = space.node
        self.controllers: list[Controller] = []  # those that a Service would send calls to
        self.functions: dict[str, Json] = {}  # those that callers call, each as a router last saw it
        self.versions: list[Json] = []  # which they call too, as a router names one
        self.contested: dict[str, Json] = {}  # by Environment; called only while there are two leaders
        self.sizes: dict[str, int] = {env: spec["poolsize"] for env, spec in ENVIRONMENTS.items()}
        self.serial = itertools.count(1)
        self.leases: list[Lease] = []
        self.answers: list[Answer] = []
        self.failures: Counter[str] = Counter()  # of the calls that got no address
        self.metrics = RouterMetrics()
        self.deploys: dict[str, list[Change]] = {}  # by function
        self.bad_deploys: list[BadDeploy] = []
        self.rotations = [Change(0, "0")]
        self.losses = Losses()  # pods that ended where a controller could not know it at once, by address
        self.crashes = Losses()  # runtimes that were killed, by function
        self.upheavals = Losses()  # in which a function's pods had to move, or their crashes went unseen
        self.outages: list[Span] = []  # of the API server, until the pools got pods again
        self._died: dict[Controller, float] = {}
        self._deploying = asyncio.Lock()

    async def start(self) -> None:
        await self.space.create("Secret", SECRET, stringData={"password": "0"})
        self.node.load_faults.add(Fault(lambda load: BROKEN.encode() in load.body, status=500))
        self.node.reuse_addresses(self.space.name)
        for env, spec in ENVIRONMENTS.items():
            await self.space.environment(env, terminationGracePeriod=1, **spec)
            for kind in CALLED.get(env, ()):
                self.functions[f"{env}-{kind}"] = await self.function(f"{env}-{kind}", env, **KINDS[kind])
        for env in (QUIET, REAL):
            self.contested[env] = await self.function(f"{env}-once", env, **KINDS["once"])
        await self._publish_a_version()
        await self.replenish()
        for env, size in self.sizes.items():
            await self.space.warm(env, size)

    async def _publish_a_version(self) -> None:
        """Its Function then gets code that must never answer for it."""
        api, function = self.space.api, await self.function("red-versioned", "red")
        await api.apply(manifests.crd("FunctionVersion") | {"apiVersion": "apiextensions.k8s.io/v1"})

        async def publish() -> Json | None:
            with contextlib.suppress(ApiError):
                return await api.create(manifests.version(function, 1))
            return None

        pinned = {"labels": {labels.FUNCTION_VERSION: name_of(await eventually(publish))}}
        self.versions.append(function | {"metadata": function["metadata"] | pinned})
        await self.change("Function", "red-versioned", {"package": {"functionName": BROKEN}})

    async def function(self, name: str, env: str, **spec: Any) -> Json:
        code = CODE.format(name=name, secret=SECRET)
        self.deploys[name] = [Change(time.time(), "main.g1")]
        return await self.space.function(
            name, env, code, entry="main.g1", secrets=[SECRET], **DEFAULTS | spec
        )

    async def deploy(self, name: str, module: str = "main", *, broken: bool = False) -> str:
        """Gives the new entry point. For a simulated pod, `module` may be a Flaw."""
        async with self._deploying:
            entry = BROKEN if broken else f"{module}.g{self.functions[name]['metadata']['generation'] + 1}"
            self.deploys[name].append(Change(time.time(), entry))
            self.functions[name] = await self.change("Function", name, {"package": {"functionName": entry}})
        return entry

    def upheaval(self, start: float, end: float, env: str = "") -> None:
        """In that Environment, or in all."""
        for name, function in self.functions.items():
            if env in ("", function["spec"]["environment"]["name"]):
                self.upheavals.add(name, start, end)

    def rollbacks(self) -> list[Change]:
        """Those that a controller owns up to, each with its function's name."""
        records = (record for item in self.space.controllers for record in item.logged("rolled back"))
        return [Change(_time_of(record), record["function"].partition("/")[2]) for record in records]

    async def replenish(self) -> None:
        """Starts controllers until there are two, as their Deployment would."""
        while len(self.controllers) < 2:
            flags = (*FLAGS, self.metrics.flag)
            self.controllers.append(await self.space.controller(*flags, proxy=True, secret=SIGNING_SECRET))

    async def end(self, controller: Controller, *, cleanly: bool = False) -> None:
        self.controllers.remove(controller)
        await (controller.stop() if cleanly else controller.kill())
        self._died[controller] = time.time()

    def terms(self) -> list[Span]:
        every = self.space.controllers
        return [term for item in every for term in terms_of(item, self._died.get(item, math.inf))]

    async def leader(self, *, other_than: Controller | None = None) -> Controller:
        """Waits until the Lease names a running controller."""

        async def named() -> Controller | None:
            lease = await retried(lambda: self.space.find("Lease", "warmpool"))
            holder = lease["spec"].get("holderIdentity", "") if lease else ""
            candidates = (item for item in self.controllers if item is not other_than)
            return next((item for item in candidates if holder.startswith(f"{item.name}_")), None)

        return await eventually(named, PATIENCE, what="a leader")

    async def describe(self) -> str:
        """The pools as the API server has them, for the report of a failure."""
        lines = []
        for kind in ("Deployment", "ReplicaSet"):
            for item in await self.space.list(kind):
                status = {key: value for key, value in item["status"].items() if key != "conditions"}
                lines.append(f"{kind} {name_of(item)} wants {item['spec']['replicas']}: {status}")
        for pod in await self.space.pods(terminating=True):
            meta = pod["metadata"]
            notes = [meta["annotations"].get(key) for key in (labels.TERM, labels.LOADED)]
            lines.append(f"Pod {name_of(pod)} {meta['labels'][labels.STATE]} ready={is_ready(pod)} {notes}")
        return "".join(f"\n    {line}" for line in lines)

    async def change(self, kind: str, name: str, spec: Json) -> Json:
        return await retried(lambda: self.space.patch(kind, name, {"spec": spec}))
