"""Process 1 of a worker: its own containerd, kubelet, kube-proxy and enforcer of policies."""

import os
import sys
from pathlib import Path

from hack.node import configuration, init
from hack.node.workers import GATEWAY, NUMBERS, address, neighbour


def main(folder: Path) -> None:
    if os.getpid() != 1:
        sys.exit("this runs only inside a worker's namespaces; see hack/node/workers.py")
    name, number, programs = folder.name, NUMBERS[folder.name], init.Programs()
    os.chdir(folder)
    init.isolate(folder, name)
    programs.wait_for("test -e wired")
    init.ip(f"address add {address(number)}/24 dev eth0", "link set eth0 up")
    init.ip(neighbour(GATEWAY, "eth0"), f"route add default via {address(GATEWAY)}")
    for other in set(NUMBERS.values()) - {number}:
        init.ip(neighbour(other, "eth0"), f"route add 10.244.{other}.0/24 via {address(other)}")
    configuration.write_service_account(folder.parent)
    programs.start([configuration.CONTAINERD])
    programs.wait_for("ctr version")
    Path("runtime").touch()
    programs.wait_for("test -e loaded")
    init.join(programs, name, address(number))
    Path("ready").touch()
    programs.reap()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
