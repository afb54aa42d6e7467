"""Runs warmpool's own servers as processes against the local cluster."""

import base64
import ssl
import sys
from collections.abc import Sequence
from pathlib import Path

import aiohttp
import orjson

from hack.local.control_plane import ControlPlane
from hack.local.proxy import Proxy
from hack.process import Process, free_port
from hack.router import Router
from shared import labels
from shared.wire import Json

WARMPOOL = (sys.executable, "-m", "warmpool")  # this checkout's

# Goes before a command. It leaves the hard limit alone, and gives the soft limit that containerd 2 does.
STOCK_FILE_LIMIT = ("sh", "-c", 'ulimit -Sn 1024 && exec "$@"', "sh")

# As the chart runs it, which also says why.
CONTROLLER_ENV = {"MALLOC_MMAP_THRESHOLD_": "131072", "PYTHONOPTIMIZE": "2"}


class Webhook:
    """Keeps its port and its registration over restarts, so pool pods are refused while it is stopped."""

    CONFIGURATION = "fission-warmpool"

    def __init__(self, plane: ControlPlane, log: Path, warmpool: Sequence[str]) -> None:
        self._plane = plane
        self._warmpool = warmpool
        self._log = log
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self._eviction_port = free_port()
        self.eviction_flag = f"--eviction-port={self._eviction_port}"  # for the controller that it is to ask
        self.tls = ssl.create_default_context(cadata=plane.ca)
        self.flags: tuple[str, ...] = ()
        self.process: Process | None = None

    async def start(self, *flags: str) -> None:
        """Does nothing if it runs with these flags already, and restarts it if with others."""
        if self.process and self.process.returncode is None and flags == self.flags:
            return
        await self.stop()
        own = [
            "--host=127.0.0.1",
            f"--port={self._port}",
            f"--controller-url=http://127.0.0.1:{self._eviction_port}",
            f"--tls-cert={self._plane.certificate}",
            f"--tls-key={self._plane.key}",
        ]
        self.flags = flags
        self.process = await Process.start([*self._warmpool, "webhook", *own, *flags], self._log)
        await self.process.until(self._healthy)

    async def stop(self) -> None:
        if self.process:
            await self.process.kill()
            self.process = None

    async def register(self) -> None:
        hook = {
            "name": "pods.warmpool.fission.io",
            "clientConfig": {
                "url": f"{self.url}/mutate",
                "caBundle": base64.b64encode(self._plane.ca.encode()).decode(),
            },
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
            ],
            "objectSelector": {"matchExpressions": [{"key": labels.POOL, "operator": "Exists"}]},
            "failurePolicy": "Fail",
            "reinvocationPolicy": "IfNeeded",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        kind, metadata = "MutatingWebhookConfiguration", {"name": self.CONFIGURATION}
        await self._plane.api.apply({"kind": kind, "metadata": metadata, "webhooks": [hook]})

    async def _healthy(self) -> bool:
        try:
            async with (
                aiohttp.ClientSession() as session,
                session.get(f"{self.url}/healthz", ssl=self.tls) as reply,
            ):
                return reply.status == 200
        except aiohttp.ClientError:
            return False


class Controller(Router):
    """A running `warmpool controller`, and a router's client for it."""

    def __init__(self, name: str, url: str, secret: str, process: Process, proxy: Proxy | None) -> None:
        super().__init__(url, secret)
        self.name = name  # as the Lease has it
        self.process = process
        self.signal, self.kill, self.stop, self.wait = (
            process.signal,
            process.kill,
            process.stop,
            process.wait,
        )
        self._proxy = proxy

    @property
    def proxy(self) -> Proxy:
        assert self._proxy, "this controller was started without proxy=True"
        return self._proxy

    @property
    def logs(self) -> str:
        return self.process.logs

    def logged(self, message: str = "") -> list[Json]:
        """Its log records whose message holds this text."""
        lines = self.logs.splitlines(keepends=True)
        records = (orjson.loads(line) for line in lines if line.startswith("{") and line.endswith("}\n"))
        return [record for record in records if message in record["message"]]

    async def until_ready(self) -> None:
        await self.process.until(self.ready)

    async def close(self) -> None:
        await self.kill()
        await super().close()
