"""Process 1 of a node: cuts it off from the machine, starts its programs, and ends when one of them does."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from hack.node import cgroups, configuration, images
from hack.node.configuration import ADDRESS

# The kubelet writes these settings of the whole machine; it gets private copies that already agree with it.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, timeout=120)


def ip(*commands: str) -> None:
    for command in commands:
        run("ip", *command.split())


def shadow(target: Path, text: str) -> None:
    if target.is_symlink() and not target.exists():  # systemd's resolv.conf points into the /run we replaced
        target.resolve().parent.mkdir(parents=True, exist_ok=True)
        target.touch()
    if target.exists():
        copy = Path("/run", str(target).replace("/", "-"))
        copy.write_text(text)
        run("mount", "--bind", copy, target)


def isolate(folder: Path, hostname: str) -> None:
    socket.sethostname(hostname)
    run("mount", "--make-rshared", "/")  # among ourselves only: unshare has cut the ties to the host's mounts
    for path in ("/run", "/var/log", "/var/lib"):
        run("mount", "-t", "tmpfs", "tmpfs", path)
    for kubelet in (folder / "kubelet", Path("/var/lib/kubelet")):
        kubelet.mkdir(exist_ok=True)
    run("mount", "--bind", folder / "kubelet", "/var/lib/kubelet")
    cgroups.mount_inside()
    for name, value in KUBELET_SYSCTLS.items():
        shadow(Path("/proc/sys", name), f"{value}\n")
    shadow(Path("/etc/resolv.conf"), f"nameserver {ADDRESS}\nsearch svc.cluster.local\noptions ndots:2\n")
    ip("link set lo up")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


class Programs:
    def __init__(self) -> None:
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, commands: list[str]) -> None:
        for command in map(str.split, commands):
            with Path(f"{command[0]}.log").open("wb") as log:
                self._running[command[0]] = subprocess.Popen(command, stdout=log, stderr=log)

    def wait_for(self, command: str) -> None:
        """The node's owner keeps the deadline."""
        print(f"waiting for: {command}", flush=True)
        while subprocess.run(command.split(), capture_output=True).returncode:
            for name, process in self._running.items():
                if process.poll() is not None:
                    self._fail(name)
            time.sleep(0.2)

    def reap(self) -> None:
        names = {process.pid: name for name, process in self._running.items()}
        while (pid := os.wait()[0]) not in names:
            pass
        self._fail(names[pid])

    def _fail(self, name: str) -> None:
        sys.exit(f"{name} ended:\n{Path(f'{name}.log').read_text(errors='replace')[-2000:]}")


def join(programs: Programs, name: str, address: str) -> None:
    """Starts what every node runs, and waits until it is Ready."""
    os.environ.update(KUBERNETES_SERVICE_HOST=ADDRESS, KUBERNETES_SERVICE_PORT="6443")
    programs.start(configuration.on_every_node(address))
    run(*configuration.ASK_THE_ENFORCER.split())
    programs.wait_for(f"grep -w {configuration.QUEUE} /proc/net/netfilter/nfnetlink_queue")
    programs.wait_for(f"kubectl wait --for=condition=Ready node/{name} --timeout=5s")


def main(folder: Path, prefix: Path) -> None:
    if os.getpid() != 1:
        sys.exit("this runs only inside a node's namespaces; see `python -m hack.node --help`")
    os.chdir(folder)
    isolate(folder, configuration.NAME)
    ip("link add node0 type veth peer name void0", f"address add {ADDRESS}/24 dev node0")
    ip("link set node0 up", "link set void0 up")
    ip("route add default dev node0")  # a dead end: Service addresses need some route to be rewritten
    configuration.write(folder, prefix)
    programs = Programs()
    programs.start(configuration.BEFORE_API)
    programs.wait_for("ctr version")
    images.write_pause(configuration.PAUSE_IMAGE, folder / "pause.tar")
    run("ctr", "--namespace=k8s.io", "images", "import", "pause.tar")
    programs.wait_for(f"test -e {configuration.KEY}")
    configuration.write_kubeconfig(folder)
    programs.wait_for("kubectl get --raw /readyz")
    configuration.write_service_account(folder)
    programs.start(configuration.AFTER_API)
    join(programs, configuration.NAME, ADDRESS)
    programs.wait_for("kubectl get serviceaccount default")
    (folder / "ready").touch()
    programs.reap()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
