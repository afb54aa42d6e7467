"""The life of one pod on the stand-in node, and a test's handle on it."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Protocol

import aiohttp

from hack.local import status
from hack.local.faults import Faults
from hack.local.real import Real
from hack.local.sandbox import CannotStart, Sandbox, runtime_container
from hack.local.simulated import History, Load
from hack.waiting import eventually
from shared import labels
from shared.sockets import host_port
from shared.wire import Json

RETRY = 1  # seconds between tries to start a container
STABLE = 10  # a container that ran for so many seconds restarts without back-off


class Host(Protocol):
    """What a pod needs from the node that runs it."""

    images: dict[str, Callable[["Pod"], Sandbox]]
    readiness_faults: Faults["Pod"]

    async def bind(self, pod: "Pod") -> list[str]: ...
    async def reachable(self, pod: "Pod") -> None: ...
    def allocate(self, pod: "Pod") -> str: ...
    def sandbox(self, pod: "Pod", image: str) -> Sandbox | None: ...
    async def write(self, method: str, pod: "Pod", subresource: str, body: Json) -> None: ...


class Pod:
    def __init__(self, node: Host, manifest: Json) -> None:
        self._node = node
        self.manifest = manifest  # as last seen
        self.name: str = manifest["metadata"]["name"]
        self.namespace: str = manifest["metadata"]["namespace"]
        self.uid: str = manifest["metadata"]["uid"]
        self.ip = ""
        self.history = History()  # of a simulated pod
        self.sandbox: Sandbox | None = None
        self.finished = False  # its containers have ended for good

        self._containers = {spec["name"]: status.Container(spec) for spec in manifest["spec"]["containers"]}
        self._runtime = self._containers[runtime_container(manifest)["name"]]
        self._fetcher = self._containers.get(labels.FETCHER_CONTAINER, self._runtime)
        self._run_for_real = [
            c for c in self._containers.values() if c is self._runtime or c is self._fetcher
        ]
        self._started = status.now()
        self._unready = self._held = False
        self._written: Json = {}
        self._writing = asyncio.Lock()
        self._resized = asyncio.Event()
        self._deleted, self._gone = asyncio.Event(), asyncio.Event()

    def __repr__(self) -> str:
        return f"<Pod {self.namespace}/{self.name} {self.ip}>"

    @property
    def address(self) -> str:
        return host_port(self.ip, labels.RUNTIME_PORT)

    @property
    def loads(self) -> list[Load]:
        return self.history.loads

    @property
    def deleted(self) -> bool:
        """Someone has asked for its deletion."""
        return self._deleted.is_set()

    @property
    def logs(self) -> str:
        """Of a real pod's two processes."""
        processes = self.sandbox.processes.values() if isinstance(self.sandbox, Real) else ()
        return "".join(process.logs for process in processes if process.log.exists())

    async def set_ready(self, ready: bool) -> None:
        """Fails or passes its readiness probe. Returns once the API server knows."""
        self._unready = not ready
        await self._publish()

    async def restart_runtime(self) -> None:
        """Kills the runtime. Returns once it is back, empty, and the API server knows."""
        await self._restart(self._runtime)

    async def restart_fetcher(self) -> None:
        await self._restart(self._fetcher)

    async def _restart(self, container: status.Container) -> None:
        assert self.sandbox
        before = container.restarts
        await self.sandbox.stop(container.spec, 0)
        await eventually(lambda: self.deleted or (container.restarts > before and container.running))
        await self._publish()

    def observe(self, manifest: Json | None) -> None:
        """The API server's latest word on it; None if it is gone."""
        self.manifest = manifest or self.manifest
        for spec in self.manifest["spec"]["containers"]:
            if (container := self._containers[spec["name"]]).spec.get("resources") != spec.get("resources"):
                container.spec = spec
                self._resized.set()
        if not manifest or "deletionTimestamp" in manifest["metadata"]:
            self._deleted.set()
        if not manifest:  # not at grace 0 yet: a DELETE that is cancelled there leaves the pod in place
            self._gone.set()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                living = tasks.create_task(self._live())
                await self._deleted.wait()
                if not self._gone.is_set():
                    ending = tasks.create_task(self._terminate())
                    await self._gone.wait()
                    ending.cancel()
                living.cancel()
        finally:
            for container in self._run_for_real if self.sandbox else ():
                assert self.sandbox
                await self.sandbox.stop(container.spec, 0)
            self.finished = True

    async def _live(self) -> None:
        while obstacles := await self._node.bind(self):
            await self._write(status.unschedulable(obstacles))
            await asyncio.sleep(0.1)
        await self._node.reachable(self)
        self.ip = self._node.allocate(self)
        for container in self._containers.values():
            if container not in self._run_for_real:
                container.state = {"running": {"startedAt": status.now()}}
        await self._pull()

        assert self.sandbox
        if not self.sandbox.instant:
            await self._publish()
        async with asyncio.TaskGroup() as tasks:
            for container in self._run_for_real:
                tasks.create_task(self._start(container))
        async with asyncio.TaskGroup() as tasks:
            for container in self._run_for_real:
                tasks.create_task(self._keep_running(container))
            if fault := self._node.readiness_faults.pick(self):
                self._held = True
                await self._publish()
                await fault.strike(self)
                self._held = False
            await self._publish()
            while await self._resized.wait():  # which is only reported: no limit is enforced here
                self._resized.clear()
                await self._publish()

    async def _pull(self) -> None:
        reason, image = "ErrImagePull", self._runtime.spec["image"]
        message = f'failed to pull image "{image}": the local cluster has only {", ".join(self._node.images)}'
        while not (sandbox := self._node.sandbox(self, image)):
            self._runtime.state = {"waiting": {"reason": reason, "message": message}}
            await self._publish()
            await asyncio.sleep(RETRY)
            reason, message = "ImagePullBackOff", f'Back-off pulling image "{image}"'
        self.sandbox = sandbox

    async def _start(self, container: status.Container) -> None:
        assert self.sandbox
        while not self.deleted:
            try:
                if await self.sandbox.start(container.spec):
                    container.state = {"running": {"startedAt": status.now()}}
                return
            except CannotStart as error:
                container.state = {"waiting": {"reason": error.reason, "message": str(error)}}
                await self._publish()
                await asyncio.sleep(RETRY)
        await asyncio.Future()  # a deleted pod starts nothing; `run` cancels this

    async def _keep_running(self, container: status.Container) -> None:
        assert self.sandbox
        back_off = 0.0
        while True:
            began = time.monotonic()
            code = await self.sandbox.wait(container.spec)
            if self.deleted:
                return
            container.last_state = {
                "terminated": {"exitCode": code, "reason": "Error", "finishedAt": status.now()}
            }
            container.state = {"waiting": {"reason": "CrashLoopBackOff"}}
            if not self.sandbox.instant:
                await self._publish()
                back_off = 0 if time.monotonic() - began > STABLE else back_off
                await asyncio.sleep(back_off)
                back_off = min(back_off * 2 + 0.5, STABLE)
            await self._start(container)
            container.restarts += 1
            await self._publish()

    async def _terminate(self) -> None:
        await self._node.reachable(self)
        deadline = time.monotonic() + self.manifest["metadata"]["deletionGracePeriodSeconds"]

        async def end(container: status.Container) -> None:
            assert self.sandbox
            with contextlib.suppress(TimeoutError, aiohttp.ClientError):  # a failed hook stops nothing
                async with asyncio.timeout(deadline - time.monotonic()):
                    await self._hook(container.spec.get("lifecycle", {}).get("preStop", {}))
            await self.sandbox.stop(container.spec, max(deadline - time.monotonic(), 2))

        async with asyncio.TaskGroup() as tasks:
            for container in self._run_for_real:
                if container.running:
                    tasks.create_task(end(container))
        await self._node.write(
            "DELETE", self, "", {"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}}
        )

    async def _hook(self, hook: Json) -> None:
        if "sleep" in hook:
            await asyncio.sleep(hook["sleep"]["seconds"])
        elif get := hook.get("httpGet"):
            ports = {
                p.get("name"): p["containerPort"]
                for c in self._containers.values()
                for p in c.spec.get("ports", [])
            }
            address = host_port(self.ip, ports.get(get["port"], get["port"]))
            url = f"http://{address}/{get.get('path', '').lstrip('/')}"
            async with aiohttp.request(
                "GET", url, timeout=aiohttp.ClientTimeout(), allow_redirects=False
            ) as response:
                await response.read()

    async def _publish(self) -> None:
        async with self._writing:
            unready = self._fetcher.spec["name"] if self._unready or self._held else ""
            await self._write(status.on_node(self.ip, self._started, self._containers.values(), unready))

    async def _write(self, new: Json) -> None:
        if new != self._written:
            old = self._written.get("conditions", [])
            changed = [
                {**item, "lastTransitionTime": status.now()} for item in new["conditions"] if item not in old
            ]
            patch = (
                {**new, "conditions": changed}
                if changed
                else {k: v for k, v in new.items() if k != "conditions"}
            )
            await self._node.write("PATCH", self, "status", {"metadata": {"uid": self.uid}, "status": patch})
            self._written = new
