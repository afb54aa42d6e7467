"""What a process uses, and what the machine is, from /proc."""

import asyncio
import contextlib
import os
import platform
import re
import time
from pathlib import Path

_TICKS = os.sysconf("SC_CLK_TCK")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / _TICKS


def megabytes(pid: int, field: str = "VmRSS") -> float:
    """In millions of bytes. VmHWM is the most that was ever resident, and RssAnon what no file backs."""
    return int(_field(f"/proc/{pid}/status", field).split()[0]) * 1024 / 1e6


def running(program: bytes) -> list[int]:
    """Of this node's processes, which are all that can be seen inside it."""
    pids = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if program in file.read_bytes():
                pids.append(int(file.parent.name))
    return pids


def machine() -> str:
    model = _field("/proc/cpuinfo", "model name") or platform.machine()
    system = f"Linux {platform.release()}, Python {platform.python_version()}"
    return f"{len(os.sched_getaffinity(0))} cores of {model}, {system}"


async def calm(patience: float = 10) -> None:
    """Waits until what was set up has stopped using the CPUs. A machine that stays busy is used as it is."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        before = busy_seconds()
        await asyncio.sleep(0.5)
        if busy_seconds() - before < 0.2:
            return


def busy_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / _TICKS


def _field(file: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)", Path(file).read_text(), re.MULTILINE)
    return found[1] if found else ""
