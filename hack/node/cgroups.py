"""Gives a node a cgroup of its own, under cgroup v1 or v2, and removes it afterwards."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

from shared.errors import UserError

MOUNT = Path("/sys/fs/cgroup")
V1_CONTROLLERS = {"cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids", "name=systemd"}
V2_CONTROLLERS = {"cpu", "cpuset", "memory", "pids"}
PODS = "pods"  # the kubelet's root, inside the node's cgroup
MEMORY = 12 * 2**30  # bytes, for all that runs in a node
WEIGHT = 10  # the node is many programs, and competes for a busy machine's CPU as this many would


def _unified() -> bool:
    return (MOUNT / "cgroup.controllers").exists()


def _hierarchies() -> dict[str, str]:
    """This process's path in each v1 hierarchy that Kubernetes uses, by its controllers."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {names: path for _, names, path in lines if V1_CONTROLLERS & set(names.split(","))}


def _mount_point(controllers: str) -> Path:
    return MOUNT / controllers.removeprefix("name=")


def folders(name: str) -> list[Path]:
    if _unified():  # at the top, since a cgroup with processes in it, as ours is, can delegate nothing
        return [MOUNT / name]
    return [_mount_point(names) / path.lstrip("/") / name for names, path in _hierarchies().items()]


def check() -> None:
    if _unified():
        missing = V2_CONTROLLERS - set((MOUNT / "cgroup.subtree_control").read_text().split())
        if missing:
            raise UserError(
                f"{MOUNT}/cgroup.subtree_control does not delegate {', '.join(sorted(missing))}; "
                "enable them there, or use a virtual machine in place of a container"
            )
    elif missing := V1_CONTROLLERS - {"name=systemd", *",".join(_hierarchies()).split(",")}:
        raise UserError(f"these cgroup controllers are not mounted: {', '.join(sorted(missing))}")
    for folder in folders("probe"):
        if not os.access(folder.parent, os.W_OK):
            raise UserError(f"{folder.parent} is not writable; a container must be privileged")


def create(folder: Path) -> None:
    folder.mkdir()
    if not _unified():
        for name in ("cpuset.cpus", "cpuset.mems"):  # a new cpuset is empty, and takes no process
            if (folder / name).exists():
                (folder / name).write_text((folder.parent / name).read_text())
    for name, default in (("cpu.shares", 1024), ("cpu.weight", 100)):
        if (folder / name).exists():
            (folder / name).write_text(str(WEIGHT * default))
    for name in ("memory.limit_in_bytes", "memory.max"):
        if (folder / name).exists():
            (folder / name).write_text(str(MEMORY))


def nested(name: str) -> list[Path]:
    """For a worker, from inside the first node."""
    return [MOUNT / name] if _unified() else [_mount_point(names) / name for names in _hierarchies()]


def join(*folders: Path) -> None:
    for folder in folders:
        (folder / "cgroup.procs").write_text("0")


def mount_inside() -> None:
    """Mounts /sys again in the node's namespaces, where its own cgroup is the root."""

    def mount(kind: str, target: Path, options: str = "rw") -> None:
        subprocess.run(["mount", "-t", kind, "-o", options, kind, target], check=True)

    unified = _unified()
    mount("sysfs", Path("/sys"))
    if unified:
        mount("cgroup2", MOUNT)
        (MOUNT / "init").mkdir()
        join(MOUNT / "init")
        available = (MOUNT / "cgroup.controllers").read_text().split()
        (MOUNT / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in available))
        create(MOUNT / PODS)
        return
    mount("tmpfs", MOUNT)
    for controllers in _hierarchies():
        target = _mount_point(controllers)
        target.mkdir()
        mount("cgroup", target, f"none,{controllers}" if "=" in controllers else controllers)
        for alias in controllers.split(",") if "," in controllers else ():
            (MOUNT / alias).symlink_to(target)
        create(target / PODS)


def remove(folder: Path) -> None:
    """Waits for the kernel to let go of the processes that have just died."""
    deadline = time.monotonic() + 30
    while folder.exists() and time.monotonic() < deadline:
        for path, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):
                Path(path).rmdir()
        time.sleep(0.02)
