"""The real etcd, kube-apiserver and kube-controller-manager, with RBAC, admission and our CRDs."""

import asyncio
import contextlib
import secrets
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

import yaml

from hack import ROOT
from hack.api import UNREACHABLE, Api, ApiError
from hack.local import keys
from hack.process import Process, free_port
from hack.waiting import eventually

CRDS = ROOT / "charts/warmpool/files/crds"

# Sockets in the cluster's private folder, since etcd asks for no password. It wants them named host:port.
ETCD, ETCD_PEER = "unix://etcd:2379", "unix://etcd:2380"

# The stand-in node sends no heartbeats, so nothing may watch for them.
CONTROLLERS = (
    "clusterrole-aggregation,deployment,disruption,garbagecollector,job,namespace,podgc,replicaset,"
    "resourcequota,root-ca-cert-publisher,serviceaccount"
)

# Left alone, each of Kubernetes' own controllers makes 20 requests a second, so about as many pods.
UNTHROTTLED = ("--kube-api-qps=1000", "--kube-api-burst=2000")


class ControlPlane:
    def __init__(self, folder: Path, programs: Path) -> None:
        self._folder = folder
        self._programs = programs
        self._processes: dict[str, Process] = {}
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"
        keys.write_certificate(self.certificate, self.key)
        keys.write_key(folder / "accounts.key")
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.ca = self.certificate.read_text()
        self.kubeconfig = keys.write_kubeconfig(folder / "kubeconfig", self.url, self.ca, self.token)
        self.api = Api(self.url, self.ca, self.token)

    async def start(self, *, throttled: bool) -> None:
        await self._start_etcd()
        await self.start_api_server()
        # Before the garbage collector starts: it looks for new kinds only twice a minute.
        await self._install_crds()
        manager = await self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={CONTROLLERS}",
            f"--root-ca-file={self.certificate}",
            "--leader-elect=false",
            "--secure-port=0",
            *(() if throttled else UNTHROTTLED),
        )

        async def working() -> bool:
            return bool(await self.api.find("ServiceAccount", "default", "default"))

        await manager.until(working)

    async def restart_etcd(self, *, after: float = 0) -> None:
        """Kills it, and starts it `after` so many seconds. Returns once the API server reads from it."""
        await self._replace_etcd(after)
        await self._processes["etcd"].until(lambda: self._answers("/api/v1/namespaces/default"))

    def back_up_etcd(self) -> Path:
        etcd, backup = self._processes["etcd"], self._folder / f"etcd-{secrets.token_hex(4)}"
        etcd.signal(signal.SIGSTOP)
        try:
            return Path(shutil.copytree(self._folder / "etcd", backup))
        finally:
            etcd.signal(signal.SIGCONT)

    async def restore_etcd(self, backup: Path) -> None:
        """With no bump of its revision. The API server starts anew, as Kubernetes' manual asks."""
        await self.stop_api_server()
        self._processes["etcd"].signal(signal.SIGSTOP)
        shutil.rmtree(self._folder / "etcd")
        backup.rename(self._folder / "etcd")
        await self._replace_etcd(0)
        await self.start_api_server()

    async def _replace_etcd(self, after: float) -> None:
        await self._processes.pop("etcd").kill()
        for url in (ETCD, ETCD_PEER):
            (self._folder / url.removeprefix("unix://")).unlink()
        await asyncio.sleep(after)
        await self._start_etcd()

    async def _start_etcd(self) -> None:
        etcd = await self._run(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={ETCD}",
            f"--advertise-client-urls={ETCD}",
            f"--listen-peer-urls={ETCD_PEER}",
            f"--initial-advertise-peer-urls={ETCD_PEER}",
            f"--initial-cluster=default={ETCD_PEER}",
            "--unsafe-no-fsync",
            f"--quota-backend-bytes={8 * 2**30}",
        )

        async def listening() -> bool:
            return (self._folder / ETCD.removeprefix("unix://")).exists()

        await etcd.until(listening)

    async def start_api_server(self) -> None:
        """Does nothing if it is running. It comes back on the same port, with the same objects."""
        if "kube-apiserver" in self._processes:
            return
        server = await self._run(
            "kube-apiserver",
            f"--etcd-servers={ETCD}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # Endpoints may not hold a loopback address
            "--enable-aggregator-routing",  # never dial a Service's address: here it leads elsewhere
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
        )
        await server.until(lambda: self._answers("/readyz"))

    async def stop_api_server(self) -> None:
        if server := self._processes.pop("kube-apiserver", None):
            await server.kill()

    @contextlib.contextmanager
    def manager_frozen(self) -> Iterator[None]:
        """Kubernetes' own controllers, the garbage collector among them, lag for this long."""
        manager = self._processes["kube-controller-manager"]
        manager.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            manager.signal(signal.SIGCONT)

    async def close(self) -> None:
        await self.api.close()
        while self._processes:
            await self._processes.popitem()[1].kill()

    async def _run(self, name: str, *flags: str) -> Process:
        command = [str(self._programs / name), *flags]
        self._processes[name] = await Process.start(command, self._folder / f"{name}.log", cwd=self._folder)
        return self._processes[name]

    async def _answers(self, path: str) -> bool:
        try:
            await self.api.request("GET", path)
        except (ApiError, *UNREACHABLE):
            return False
        return True

    async def _install_crds(self) -> None:
        crds = [
            await self.api.create(yaml.safe_load(file.read_text())) for file in sorted(CRDS.glob("*.yaml"))
        ]

        async def served() -> bool:
            return all(
                [await self._answers(f"/apis/fission.io/v1/{crd['spec']['names']['plural']}") for crd in crds]
            )

        await eventually(served, what="the CRDs")
