"""The whole local cluster as one object: `async with local_cluster() as cluster`."""

import contextlib
import itertools
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from hack import tools
from hack.api import path
from hack.local import keys
from hack.local.control_plane import ControlPlane
from hack.local.node import Node
from hack.local.programs import CONTROLLER_ENV, STOCK_FILE_LIMIT, WARMPOOL, Controller, Webhook
from hack.local.proxy import Proxy
from hack.process import Process, free_port

SECRET_VARIABLE = "FISSION_INTERNAL_AUTH_SECRET"


class Cluster:
    def __init__(self, folder: Path, programs: Path, warmpool: Sequence[str]) -> None:
        self.folder = folder  # state and logs
        self.programs = programs  # kubectl and helm too
        self.warmpool = warmpool
        self.plane = ControlPlane(folder, programs)
        self.api, self.kubeconfig = self.plane.api, self.plane.kubeconfig
        self.start_api_server, self.stop_api_server = self.plane.start_api_server, self.plane.stop_api_server
        self.node = Node(self.plane, folder / "pods", warmpool)
        self.webhook = Webhook(self.plane, folder / "webhook.log", warmpool)
        self._serial = itertools.count(1)

    async def token(self, namespace: str, account: str) -> str:
        """Of a service account, for running something with only its rights."""
        reply = await self.api.request(
            "POST", path("ServiceAccount", account, namespace, "token"), {"spec": {}}
        )
        return str(reply["status"]["token"])

    async def proxy(self, token: str = "") -> Proxy:
        """A fault proxy with a kubeconfig of its own. The caller closes it."""
        proxy = Proxy(self.plane, self.folder / f"proxy-{next(self._serial)}.kubeconfig", token)
        await proxy.open()
        return proxy

    async def controller(
        self,
        *flags: str,
        env: Mapping[str, str] = {},
        secret: str = "",
        proxy: Proxy | None = None,
        token: str = "",
        ready: bool = True,
    ) -> Controller:
        """Starts a controller and, if `ready`, waits for /readyz. The caller closes it."""
        name, port = f"controller-{next(self._serial)}", free_port()
        kubeconfig = proxy.kubeconfig if proxy else self.kubeconfig
        if token and not proxy:
            kubeconfig = keys.write_kubeconfig(
                self.folder / f"{name}.kubeconfig", self.plane.url, self.plane.ca, token
            )
        env = {**CONTROLLER_ENV, "POD_NAME": name, **({SECRET_VARIABLE: secret} if secret else {}), **env}
        # Its callers are on this machine, whose port 8080 is not ours. A flag overrides this.
        env.setdefault("WARMPOOL_ROUTER_METRICS_PORT", "0")
        own = ["--host=127.0.0.1", f"--port={port}", f"--kubeconfig={kubeconfig}"]
        process = await Process.start(
            [*self.warmpool, "controller", *own, *flags], self.folder / f"{name}.log", env=env
        )
        controller = Controller(
            name, f"http://127.0.0.1:{port}", env.get(SECRET_VARIABLE, ""), process, proxy
        )
        try:
            if ready:
                await controller.until_ready()
        except BaseException:
            await controller.close()
            raise
        return controller


@contextlib.asynccontextmanager
async def local_cluster(
    folder: Path | None = None,
    *,
    webhook: Sequence[str] | None = (),
    warmpool: Sequence[str] = WARMPOOL,
    throttled: bool = True,
) -> AsyncIterator[Cluster]:
    """`webhook` holds the webhook's flags, or is None for no webhook. `warmpool` is the command to run.

    Unless `throttled` is False, Kubernetes' own controllers keep their stock rate limits.
    """
    programs = tools.prefix("local") / "bin"
    async with contextlib.AsyncExitStack() as stack:
        if folder is None:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="warmpool-")))
        cluster = Cluster(folder, programs, (*STOCK_FILE_LIMIT, *warmpool))
        stack.push_async_callback(cluster.plane.close)
        stack.push_async_callback(cluster.webhook.stop)
        stack.push_async_callback(cluster.node.close)
        if webhook is not None:
            await cluster.webhook.start(*webhook)
        await cluster.plane.start(throttled=throttled)
        if webhook is not None:
            await cluster.webhook.register()
        await cluster.node.start()
        yield cluster
