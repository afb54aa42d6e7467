"""What is under test: two controllers, each behind a fault proxy, with their Environments and Functions."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from hack.api import UNREACHABLE, ApiError
from hack.local.faults import Fault
from hack.local.programs import Controller
from hack.local.space import Space
from hack.namespace import is_ready, name_of
from hack.waiting import eventually
from shared import labels
from shared.wire import Json

T = TypeVar("T")

PATIENCE = 180  # seconds; after the API server restarts, Kubernetes' own controllers back off for long
LEASE = 4  # seconds; on a busy machine a shorter one lapses with no fault at all
FLAGS = (f"--lease-duration={LEASE}s", "--reaper-interval=200ms", "--watch-timeout=10s")
ENVIRONMENTS = ("red", "blue")
POOL_SIZE, MAX_POOL_SIZE = 3, 5
SECRET = "login"  # of every function
BROKEN = "main.broken"  # an entry point that never loads

# Short, since they bound how long a pod outlives its last call and its leader.
TIMEOUTS: Json = {"functionTimeout": 2, "idletimeout": 1}
KINDS: dict[str, Json] = {
    "plain": {},
    "shared": {"requestsPerPod": 3},
    "single": {"concurrency": 1},
    "once": {"onceOnly": True},
    "safe": {"annotations": {labels.ROLLOUT: "safe"}, "idletimeout": 5},
}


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
        self.functions: dict[str, Json] = {}  # each as a router last saw it
        self.sizes = dict.fromkeys(ENVIRONMENTS, POOL_SIZE)
        self.harmed: set[str] = set()  # addresses of the pods that a fault has killed or emptied
        self.serial = itertools.count(1)

    async def start(self) -> None:
        await self.space.create("Secret", SECRET, stringData={"password": "0"})
        self.node.load_faults.add(Fault(lambda load: BROKEN.encode() in load.body, status=500))
        for env in ENVIRONMENTS:
            await self.space.environment(env, poolsize=POOL_SIZE, terminationGracePeriod=1)
            for kind, spec in KINDS.items():
                self.functions[f"{env}-{kind}"] = await self.function(f"{env}-{kind}", env, **spec)
        await self.replenish()
        for env in ENVIRONMENTS:
            await self.space.warm(env, POOL_SIZE)

    async def function(self, name: str, env: str, **spec: Any) -> Json:
        return await self.space.function(name, env, secrets=[SECRET], **TIMEOUTS | spec)

    async def replenish(self) -> None:
        """Starts controllers until there are two, as their Deployment would."""
        while len(self.controllers) < 2:
            self.controllers.append(await self.space.controller(*FLAGS, proxy=True))

    async def end(self, controller: Controller, *, cleanly: bool = False) -> None:
        self.controllers.remove(controller)
        await (controller.stop() if cleanly else controller.kill())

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
