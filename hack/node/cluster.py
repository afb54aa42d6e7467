"""A handle on one node: start it, run commands in it, give it images and the chart, and end it."""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hack import ROOT, tools
from hack.node import cgroups, images
from shared.errors import UserError

NODES = tools.TOOLS / "nodes"
CHART = ROOT / "charts/warmpool"
VARIABLE = "WARMPOOL_NODE"  # the node's folder, set for whatever runs inside
START_TIMEOUT, STOP_TIMEOUT = 240, 120
PACKAGES = {
    "containerd": "containerd",
    "ctr": "containerd",
    "iptables": "iptables",
    "conntrack": "conntrack",
    "busybox": "busybox-static",
    "buildah": "buildah",
    "ip": "iproute2",
    "unshare": "util-linux",
    "nsenter": "util-linux",
}


def check() -> None:
    """Raises a UserError that says why this machine cannot run a node."""
    if sys.platform != "linux" or os.geteuid() != 0:
        raise UserError("a real node needs Linux and root")
    if missing := sorted({package for program, package in PACKAGES.items() if not shutil.which(program)}):
        raise UserError(f"a real node needs more programs; on Debian: apt-get install {' '.join(missing)}")
    cgroups.check()
    command = ["unshare", "--mount", "--net", "--pid", "--cgroup", "--fork", "--mount-proc", "true"]
    if (probe := subprocess.run(command, capture_output=True, text=True, timeout=30)).returncode:
        raise UserError(f"a real node needs namespaces of its own: {probe.stderr.strip()}")


def entering(unshare: int) -> list[str]:
    """Goes before a command, to run it in the namespaces that this process has made."""
    files = {"mount": "mnt", "pid": "pid_for_children"} | {
        name: name for name in ("net", "uts", "ipc", "cgroup")
    }
    return ["nsenter", *(f"--{flag}=/proc/{unshare}/ns/{file}" for flag, file in files.items())]


class Node:
    def __init__(self, folder: Path) -> None:
        self.folder = folder  # its state, and a log for each of its programs
        self.kubeconfig = folder / "kubeconfig"
        self._prefix = tools.prefix("local", "node")
        self._programs = Path(sys.executable).parent, self._prefix / "bin", tools.enforcer().parent
        self._supervisor: subprocess.Popen[bytes] | None = None

    @classmethod
    def current(cls) -> "Node | None":
        """The node that this process runs in."""
        return cls(Path(os.environ[VARIABLE])) if VARIABLE in os.environ else None

    @classmethod
    @contextlib.contextmanager
    def started(cls) -> Iterator["Node"]:
        """A new node, which ends with the block, or with this process if that is killed."""
        node = cls(NODES / secrets.token_hex(4))
        node.start(owner=os.getpid())
        try:
            yield node
        finally:
            node.stop()

    @property
    def running(self) -> bool:
        try:
            with (self.folder / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            pass
        except BlockingIOError:
            return True
        return False

    def start(self, owner: int = 0) -> None:
        """Returns once the node is Ready. Without an owner, it runs until `stop`."""
        check()
        if self.running:
            raise UserError(f"the node {self.folder.name} is running already")
        self.stop()
        self.folder.mkdir(mode=0o700, parents=True)
        command = [sys.executable, "-m", "hack.node.supervisor", self.folder, self._prefix, str(owner)]
        with (self.folder / "init.log").open("a+") as log:
            self._supervisor = subprocess.Popen(
                list(map(str, command)),
                cwd=ROOT,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            deadline = time.monotonic() + START_TIMEOUT
            while not (self.folder / "ready").exists():
                if self._supervisor.poll() is not None or time.monotonic() > deadline:
                    self.stop()
                    log.seek(0)
                    raise UserError(f"the node did not start:\n{log.read()[-4000:]}")
                time.sleep(0.1)

    def stop(self) -> None:
        if self.running:
            os.kill(int((self.folder / "supervisor.pid").read_text()), signal.SIGTERM)
        deadline = time.monotonic() + STOP_TIMEOUT
        while self.running:
            if time.monotonic() > deadline:
                raise UserError(f"the node did not end within {STOP_TIMEOUT} s")
            time.sleep(0.1)
        if self._supervisor:
            self._supervisor.wait(STOP_TIMEOUT)
        shutil.rmtree(self.folder, ignore_errors=True)  # after a power cut, no supervisor has done so

    def call(self, *command: str | Path) -> int:
        """Runs a command inside, on our own terminal, and gives its exit status."""
        return subprocess.call(self._entering(command), env=self._environment())

    def run(self, *command: str | Path, stdin: str = "", timeout: float = 300) -> str:
        """Runs a command inside and gives its output. Its failure is a UserError."""
        done = subprocess.run(
            self._entering(command),
            env=self._environment(),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if done.returncode:
            raise UserError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def load(self, *archives: Path) -> None:
        """Imports images, as `hack.node.images` makes them."""
        for archive in archives:
            self.run("ctr", "--namespace=k8s.io", "images", "import", archive)

    def load_folder(
        self,
        name: str,
        root: Path,
        entrypoint: Sequence[str] = (),
        *,
        user: str = "",
        env: Mapping[str, str] = {},
    ) -> None:
        """Imports a folder as the whole filesystem of an image."""
        with tempfile.NamedTemporaryFile(dir=self.folder) as archive:
            images.write_archive(name, root, entrypoint, Path(archive.name), user, env)
            self.load(Path(archive.name))

    def install(
        self, values: Mapping[str, object] | None = None, *, namespace: str = "warmpool", wait: bool = True
    ) -> str:
        """Installs or upgrades the release `warmpool` with exactly these values."""
        command = "helm upgrade --install --create-namespace --reset-values --timeout=240s --values=-"
        arguments = ["warmpool", str(CHART), f"--namespace={namespace}", *(["--wait"] if wait else [])]
        return self.run(*command.split(), *arguments, stdin=json.dumps(values or {}))

    def _entering(self, command: Sequence[str | Path]) -> list[str | Path]:
        if os.environ.get(VARIABLE) == str(self.folder):
            return list(command)
        if not self.running:
            raise UserError(f"the node {self.folder.name} is not running")
        return [*entering(int((self.folder / "unshare.pid").read_text())), "env", "-C", Path.cwd(), *command]

    def _environment(self) -> dict[str, str]:
        # Nothing of the caller's own cluster, containerd or proxy may reach the node's programs.
        foreign = ("KUBERNETES_", "HELM_", "CONTAINERD_")
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(foreign) and not name.lower().endswith("_proxy")
        }
        return inherited | {
            VARIABLE: str(self.folder),
            "PATH": ":".join([*map(str, self._programs), os.environ["PATH"]]),
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.folder / "cache"),
        }
