"""Two more nodes, in namespaces and cgroups inside the first one's, so that they end with it.

For code that runs inside the first node. A worker with the number N is 10.241.0.N, and has its pods in
10.244.N.0/24.
"""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from hack import ROOT
from hack.node import cgroups, configuration, init, supervisor
from hack.node.cluster import Node, entering
from shared.errors import UserError

NUMBERS = {"worker1": 11, "worker2": 12}
BRIDGE, GATEWAY = "workers0", 1
LABEL = {"role": "worker"}
IMAGES = ("ctr", "--namespace=k8s.io", "images")
START_TIMEOUT = 120


def address(number: int) -> str:
    return f"10.241.0.{number}"


def _mac(number: int) -> str:
    return f"02:00:0a:f1:00:{number:02x}"


def neighbour(number: int, device: str) -> str:
    """Permanent, or a failed ARP would turn silence into a prompt error."""
    return f"neighbour replace {address(number)} lladdr {_mac(number)} dev {device} nud permanent"


class Worker:
    def __init__(self, node: Node, name: str) -> None:
        self.name = name
        self._node = node
        self._number = NUMBERS[name]
        self._folder = node.folder / name
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """With the first node's images. After `kill`, this is a reboot."""
        name, number, groups = self.name, self._number, cgroups.nested(self.name)
        configuration.write_worker(self._folder, f"10.244.{number}.0/24")
        for flag in ("wired", "runtime", "loaded", "ready"):
            (self._folder / flag).unlink(missing_ok=True)
        for group in groups:
            cgroups.create(group)
        with (self._folder / "init.log").open("w") as log:
            process = self._process = subprocess.Popen(
                [*supervisor.UNSHARE.split(), sys.executable, "-m", "hack.node.worker_init", self._folder],
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: cgroups.join(*groups),
            )
        self._wait(lambda: not Path(f"/proc/{process.pid}/ns/net").samefile("/proc/self/ns/net"))
        init.ip(
            f"link add {name} type veth peer name eth0 address {_mac(number)} netns {process.pid}",
            f"link set {name} master {BRIDGE} up",
            neighbour(number, BRIDGE),
            f"route replace 10.244.{number}.0/24 via {address(number)}",
        )
        (self._folder / "wired").touch()
        self._wait((self._folder / "runtime").exists)
        self.copy_images()
        (self._folder / "loaded").touch()
        self._wait((self._folder / "ready").exists)
        self._node.run("kubectl", "label", "--overwrite", "node", name, *map("=".join, LABEL.items()))

    def copy_images(self) -> None:
        theirs = self.run(*IMAGES, "list", "--quiet").split()
        ours = [name for name in self._node.run(*IMAGES, "list", "--quiet").split() if "/" in name]
        if missing := [name for name in ours if name not in theirs]:
            self._node.run(*IMAGES, "export", archive := self._folder / "images.tar", *missing)
            self.run(*IMAGES, "import", archive)
            archive.unlink()

    def run(self, *command: str | Path) -> str:
        assert self._process
        return self._node.run(*entering(self._process.pid), *command)

    def cut(self) -> None:
        """Its programs go on, and packets vanish. A lost carrier would flush its neighbours."""
        init.ip(f"link set {self.name} nomaster")

    def restore(self) -> None:
        """After `cut` or `kill`."""
        if self._process:
            init.ip(f"link set {self.name} master {BRIDGE}")
        else:
            self.start()

    def kill(self) -> None:
        """A power cut, which leaves its Node object."""
        if Path("/sys/class/net", self.name).exists():
            init.ip(f"link delete {self.name}")  # first, so that no peer gets a reset
        if self._process:
            self._process.kill()  # process 1 follows, and the kernel ends the rest of its namespace
            self._process.wait()
            self._process = None
        for group in cgroups.nested(self.name):
            cgroups.remove(group)

    def remove(self) -> None:
        self.kill()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._node.run("kubectl", "delete", "node", "--ignore-not-found", self.name)
        pods = f"delete pods --all-namespaces --force --field-selector=spec.nodeName={self.name}"
        self._node.run("kubectl", *pods.split())

    def _wait(self, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while not done():
            if not self._process or self._process.poll() is not None or time.monotonic() > deadline:
                raise UserError(
                    f"{self.name} did not start:\n{(self._folder / 'init.log').read_text()[-3000:]}"
                )
            time.sleep(0.05)


@contextlib.contextmanager
def started(node: Node) -> Iterator[list[Worker]]:
    if not Path("/sys/class/net/node0").exists():  # or the network and the cgroups would be the machine's
        raise UserError("workers can be started only from inside a node")
    with contextlib.ExitStack() as stack:
        init.ip(f"link add {BRIDGE} address {_mac(GATEWAY)} type bridge")
        stack.callback(init.ip, f"link delete {BRIDGE}")
        init.ip(f"address add {address(GATEWAY)}/24 dev {BRIDGE}", f"link set {BRIDGE} up")
        # Keeps the first node's rules off what passes between workers. It is of this network namespace alone.
        if (filtering := Path("/proc/sys/net/bridge/bridge-nf-call-iptables")).exists():
            filtering.write_text("0")
        workers = [Worker(node, name) for name in NUMBERS]
        for worker in workers:
            stack.callback(worker.remove)
            worker.start()
        yield workers
