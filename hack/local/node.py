"""Stands in for the scheduler and the kubelets of two nodes, inside this process.

The runtime's image, with any tag, says how a pod is run. Any other image cannot be pulled.

| Image              | The pod                                                       |
|--------------------|---------------------------------------------------------------|
| warmpool-python    | runs the real fetcher and the example runtime, as processes   |
| warmpool-simulated | is served in this process, and records its loads and calls    |
| warmpool-bare      | takes a load and then holds no socket, for very many pods     |

Probes are asked only at start. Init containers and other sidecars are not run. Services lead nowhere.
"""

import asyncio
import contextlib
import itertools
import random
import resource
import shutil
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

from hack.api import UNREACHABLE, ApiError, path
from hack.local import status
from hack.local.control_plane import ControlPlane
from hack.local.faults import Fault, Faults
from hack.local.pod import Pod
from hack.local.real import Real
from hack.local.sandbox import Sandbox
from hack.local.simulated import Bare, Load, Simulated
from hack.namespace import is_ready
from hack.waiting import eventually
from shared import labels
from shared.errors import UserError
from shared.wire import Json

REAL_IMAGE, SIMULATED_IMAGE, BARE_IMAGE = "warmpool-python", "warmpool-simulated", "warmpool-bare"
NODES = ("node-a", "node-b")


class Node:
    def __init__(self, plane: ControlPlane, folder: Path, warmpool: Sequence[str]) -> None:
        self._api = plane.api
        self._folder = folder
        self.load_faults: Faults[Load] = Faults()
        self.readiness_faults: Faults[Pod] = Faults()
        self.errors: list[BaseException] = []  # of the stand-in itself
        self.images: dict[str, Callable[[Pod], Sandbox]] = {
            REAL_IMAGE: lambda pod: Real(pod.manifest, pod.ip, folder / pod.uid, plane, warmpool),
            SIMULATED_IMAGE: lambda pod: Simulated(
                pod.manifest, pod.ip, pod.history, self.load_faults, plane.api
            ),
            BARE_IMAGE: lambda pod: Bare(pod.manifest, pod.ip, pod.history, self.load_faults, plane.api),
        }
        self._nodes: dict[str, Json] = {}
        self._pods: dict[str, Pod] = {}  # by UID, finished ones too
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._abandoned: set[str] = set()
        self._ipv6: set[str] = set()
        self._reusing: set[str] = set()
        self._back: dict[tuple[str, str], asyncio.Event] = {}  # by node and namespace
        self._turn = itertools.count()
        self._writes = asyncio.Semaphore(16)
        self._claim = socket.socket()
        network = _claim_network(self._claim)
        self._addresses = itertools.cycle(f"{network}.{b}.{c}" for b in range(1, 256) for c in range(1, 255))

    # What tests look at and control

    def pods(self, namespace: str) -> list[Pod]:
        """Every pod that the namespace has had, finished ones too."""
        return [pod for pod in self._pods.values() if pod.namespace == namespace]

    def pod(self, which: str | Json) -> Pod:
        """By address, IP, name, UID or object. Of two with one name, the later."""
        key = which if isinstance(which, str) else which["metadata"]["uid"]
        for pod in reversed(self._pods.values()):
            if key in (pod.uid, pod.name, pod.ip, pod.address):
                return pod
        raise AssertionError(f"the node has seen no pod {key}")

    def loads(self, of: str | Json) -> list[Load]:
        """The loads that simulated pods were asked for, in order: of a Function, or of a whole namespace."""
        matches = _loads_of(of)
        loads = (load for pod in self._pods.values() for load in pod.loads if matches(load))
        return sorted(loads, key=lambda load: load.time)

    def on_load(self, of: str | Json, **how: Any) -> Fault[Load]:
        """Spoils those loads from now on. `how` holds the options of `Fault`."""
        return self.load_faults.add(Fault(_loads_of(of), **how))

    def hold_readiness(self, namespace: str, *, delay: float = 0) -> Fault[Pod]:
        """New pods there run but stay unready: until `release()`, or each for `delay` seconds."""
        return self.readiness_faults.add(
            Fault(lambda pod: pod.namespace == namespace, delay=delay, hold=not delay)
        )

    def give_ipv6(self, namespace: str) -> None:
        """The next pod there gets ::1, of which the machine has only one."""
        self._ipv6.add(namespace)

    def reuse_addresses(self, namespace: str) -> None:
        """A new pod there gets the address of one that has finished, if there is one."""
        self._reusing.add(namespace)

    async def cordon(self, name: str, cordoned: bool = True) -> None:
        await self._api.patch("Node", name, "", {"spec": {"unschedulable": cordoned}})
        await eventually(lambda: self._nodes[name]["spec"].get("unschedulable", False) == cordoned)

    async def taint(self, name: str, key: str = "") -> None:
        """In place of any other. Without a key, it has none."""
        taints = [{"key": key, "effect": "NoSchedule"}] if key else None
        await self._api.patch("Node", name, "", {"spec": {"taints": taints}})
        await eventually(lambda: self._nodes[name]["spec"].get("taints") == taints)

    @contextlib.asynccontextmanager
    async def silent(self, name: str, namespace: str) -> AsyncIterator[list[Pod]]:
        """Gives that namespace's simulated pods there, which take no connection. No pod starts or ends."""
        there = (pod for pod in self.pods(namespace) if pod.manifest["spec"].get("nodeName") == name)
        pods = {
            pod: pod.sandbox for pod in there if isinstance(pod.sandbox, Simulated) and is_ready(pod.manifest)
        }
        pods = {pod: sandbox for pod, sandbox in pods.items() if not pod.deleted}
        back = self._back[name, namespace] = asyncio.Event()
        try:
            for sandbox in pods.values():
                await sandbox.set_silent(True)
            yield list(pods)
        finally:
            for sandbox in pods.values():
                await sandbox.set_silent(False)
            back.set()

    async def restore(self) -> None:
        """Ends all faults, cordons and taints."""
        self.load_faults.clear()
        self.readiness_faults.clear()
        for name in NODES:
            if self._nodes[name]["spec"].get("unschedulable"):
                await self.cordon(name, False)
            if self._nodes[name]["spec"].get("taints"):
                await self.taint(name)

    async def abandon(self, namespace: str) -> None:
        """Kills and forgets the pods of a namespace, and never runs another there."""
        self._abandoned.add(namespace)
        pods = self.pods(namespace)
        for pod in pods:
            pod.observe(None)
        await asyncio.gather(
            *(self._tasks[pod.uid] for pod in pods if pod.uid in self._tasks), return_exceptions=True
        )
        for pod in pods:
            del self._pods[pod.uid]
            shutil.rmtree(self._folder / pod.uid, ignore_errors=True)

    # Its own life

    async def start(self) -> None:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # a simulated pod holds two sockets
        for name in NODES:
            metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}}
            ready = {"conditions": [{"type": "Ready", "status": "True"}]}
            await self._api.create({"kind": "Node", "metadata": metadata, "status": ready})
            self._nodes[name] = await self._api.patch("Node", name, "", {"spec": {"taints": None}})
        self._own("nodes", asyncio.create_task(self._follow("Node", self._node_changed)))
        self._own("pods", asyncio.create_task(self._follow("Pod", self._pod_changed)))

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._claim.close()

    def _own(self, key: str, task: asyncio.Task[None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            del self._tasks[key]
            if not task.cancelled() and (error := task.exception()):
                self.errors.append(error)
                task.get_loop().call_exception_handler(
                    {"message": "The stand-in node failed", "exception": error}
                )

        self._tasks[key] = task
        task.add_done_callback(done)

    async def _follow(self, kind: str, changed: Callable[[str, Json | None], None]) -> None:
        known: set[str] = set()
        while True:
            with contextlib.suppress(ApiError, *UNREACHABLE):
                listing = await self._api.request("GET", path(kind))
                items = {item["metadata"]["uid"]: item for item in listing["items"]}
                for uid in [*(known - items.keys()), *items]:
                    changed(uid, items.get(uid))
                known = set(items)
                async for event, item in self._api.watch(kind, listing["metadata"]["resourceVersion"]):
                    uid = item["metadata"]["uid"]
                    (known.discard if event == "DELETED" else known.add)(uid)
                    changed(uid, None if event == "DELETED" else item)
            await asyncio.sleep(0.2)

    def _node_changed(self, uid: str, node: Json | None) -> None:
        if node:
            self._nodes[node["metadata"]["name"]] = node
        else:
            self._nodes = {name: old for name, old in self._nodes.items() if old["metadata"]["uid"] != uid}

    def _pod_changed(self, uid: str, manifest: Json | None) -> None:
        if manifest:
            manifest["metadata"].pop("managedFields", None)
            if uid not in self._pods and self._ours(manifest):
                self._pods[uid] = Pod(self, manifest)
                self._own(uid, asyncio.create_task(self._pods[uid].run()))
        if pod := self._pods.get(uid):
            pod.observe(manifest)

    def _ours(self, pod: Json) -> bool:
        spec = pod["spec"]
        ours = (
            spec["nodeName"] in self._nodes
            if "nodeName" in spec
            else spec["schedulerName"] == "default-scheduler"
        )
        return (
            ours and not spec.get("schedulingGates") and pod["metadata"]["namespace"] not in self._abandoned
        )

    # What a pod asks of its `Host`

    async def bind(self, pod: Pod) -> list[str]:
        """Puts the pod on a node, or returns each node's obstacle."""
        if "nodeName" in pod.manifest["spec"]:
            return []
        obstacles = {name: status.obstacle(pod.manifest, node) for name, node in self._nodes.items()}
        if not (free := [name for name, obstacle in obstacles.items() if not obstacle]):
            return list(obstacles.values()) or ["no nodes"]
        name = free[next(self._turn) % len(free)]
        binding = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": name}}
        await self.write("POST", pod, "binding", binding)
        pod.manifest["spec"].setdefault("nodeName", name)
        return []

    async def reachable(self, pod: Pod) -> None:
        """Returns once its node is not silent."""
        if back := self._back.get((pod.manifest["spec"].get("nodeName"), pod.namespace)):
            await back.wait()

    def allocate(self, pod: Pod) -> str:
        if pod.namespace in self._ipv6:
            self._ipv6.remove(pod.namespace)
            return "::1"
        if pod.namespace in self._reusing:
            pods = self.pods(pod.namespace)
            taken = {"", *(other.ip for other in pods if not other.finished)}
            if free := next((other.ip for other in reversed(pods) if other.ip not in taken), ""):
                return free
        return next(self._addresses)

    def sandbox(self, pod: Pod, image: str) -> Sandbox | None:
        make = self.images.get(image) or self.images.get(image.partition(":")[0])
        return make(pod) if make else None

    async def write(self, method: str, pod: Pod, subresource: str, body: Json) -> None:
        """Tries until the write lands or the pod is gone. The pod's own end cancels it."""
        media = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        while True:
            try:
                async with self._writes:
                    await self._api.request(
                        method, path("Pod", pod.name, pod.namespace, subresource), body, media=media
                    )
                return
            except ApiError as error:
                if error.status in (403, 404, 409) or "uid" in str(error).lower():
                    return  # it is gone, its namespace is going, or another pod has its name
                if error.status < 429:
                    raise
            except UNREACHABLE:
                pass
            await asyncio.sleep(0.2)


def _loads_of(of: str | Json) -> Callable[[Load], bool]:
    if isinstance(of, str):
        return lambda load: load.namespace == of
    return lambda load: load.uid == of["metadata"]["uid"]


def _claim_network(claim: socket.socket) -> str:
    """A 127.N that no other cluster on this machine uses, for as long as `claim` stays open."""
    for number in random.SystemRandom().sample(range(1, 255), 254):
        with contextlib.suppress(OSError):
            claim.bind((f"127.{number}.0.1", labels.FETCHER_PORT))
            return f"127.{number}"
    raise UserError(f"pods need port {labels.FETCHER_PORT}, but a program holds it on every address")
