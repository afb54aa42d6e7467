"""warmpool's controller or stock Fission's executor, as a process that serves one local namespace."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Protocol

from hack.bench.common import SECRET
from hack.fission import Release
from hack.local.cluster import SECRET_VARIABLE, Cluster
from hack.local.space import Space
from hack.process import Process, free_port
from hack.router import Router
from hack.waiting import eventually
from shared.errors import UserError

# The defaults of Fission's chart, where the program's own differ.
_CHART_DEFAULTS = {
    "ENABLE_FUNCTION_SERVICES": "true",
    "FINALIZER_ENABLED": "true",
    "OBJECT_REAPER_INTERVAL": "5",
    "POD_READY_TIMEOUT": "300s",
    "SERVICEACCOUNT_CHECK_ENABLED": "true",
    "SERVICEACCOUNT_CHECK_INTERVAL": "0",
}


class Executor(Protocol):
    name: str

    def serving(self, space: Space) -> contextlib.AbstractAsyncContextManager[Router]:
        """Runs it for the objects that are there already."""


class Warmpool:
    name = "warmpool"

    @contextlib.asynccontextmanager
    async def serving(self, space: Space) -> AsyncIterator[Router]:
        yield await space.controller(secret=SECRET)


class StockFission:
    def __init__(self, release: Release, variables: Mapping[str, str] = {}) -> None:
        self._variables = variables
        self.name = f"Fission {release.tag}"
        self._release = release

    async def install_crds(self, cluster: Cluster) -> None:
        """They replace our minimal ones, as on any cluster that has Fission."""
        apply = ("apply", "--server-side", "--force-conflicts", f"--kustomize={self._release.crds}")
        for arguments in (apply, ("wait", "--for=condition=Established", "crd", "--all")):
            process = await kubectl(cluster, *arguments)
            if await process.wait():
                raise UserError(f"cannot install Fission's CRDs:\n{process.tail()}")

    @contextlib.asynccontextmanager
    async def serving(self, space: Space) -> AsyncIterator[Router]:
        port = free_port()
        env = _CHART_DEFAULTS | {
            "KUBECONFIG": str(space.cluster.kubeconfig),
            "POD_NAMESPACE": space.name,
            "FISSION_DEFAULT_NAMESPACE": space.name,
            "FISSION_RESOURCE_NAMESPACES": space.name,
            "FETCHER_IMAGE": self._release.image("fetcher"),
            "METRICS_ADDR": f"127.0.0.1:{free_port()}",
            SECRET_VARIABLE: SECRET,
            **self._variables,
        }

        async def finalized() -> bool:
            """Adding its finalizer makes a new generation, which must not count as a change."""
            return all("finalizers" in function["metadata"] for function in await space.list("Function"))

        async with contextlib.AsyncExitStack() as stack:
            router = Router(f"http://127.0.0.1:{port}", SECRET)
            stack.push_async_callback(router.close)
            command = [str(self._release.programs / "fission-bundle"), f"--executorPort={port}"]
            process = await Process.start(command, space.cluster.folder / f"fission-{port}.log", env=env)
            stack.push_async_callback(process.kill)
            await process.until(router.ready)
            await eventually(finalized, interval=0.2)
            yield router


async def kubectl(cluster: Cluster, *arguments: str) -> Process:
    own = [f"--kubeconfig={cluster.kubeconfig}", f"--cache-dir={cluster.folder / 'kubectl-cache'}"]
    log = cluster.folder / "kubectl.log"
    log.unlink(missing_ok=True)
    return await Process.start([cluster.programs / "kubectl", *own, *arguments], log)
