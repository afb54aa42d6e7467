"""Stays outside a node's namespaces, to remove all that is left of it however it ends.

It holds a lock on the node's folder while it lives, and ends on SIGTERM or when its owner does.
"""

import fcntl
import os
import secrets
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from hack.node import cgroups

UNSHARE = "unshare --mount --net --uts --ipc --pid --cgroup --fork --kill-child --mount-proc"


def main(folder: Path, prefix: Path, owner: int) -> None:
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        (folder / "supervisor.pid").write_text(str(os.getpid()))
        groups = cgroups.folders(f"warmpool-node-{secrets.token_hex(4)}")
        node = None
        try:
            for group in groups:
                cgroups.create(group)
            command = [*UNSHARE.split(), sys.executable, "-m", "hack.node.init", str(folder), str(prefix)]
            node = subprocess.Popen(command, preexec_fn=lambda: cgroups.join(*groups))
            (folder / "unshare.pid").write_text(str(node.pid))
            select.select([os.pidfd_open(pid) for pid in (node.pid, owner) if pid], [], [])
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            if node:
                node.kill()  # process 1 follows, and the kernel ends the rest of its namespace
                node.wait()
            for group in groups:
                cgroups.remove(group)
            shutil.rmtree(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
