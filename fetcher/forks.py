"""Runs a call on other cores, in copies of this process.

Threads do not serve here: a small file is a few short system calls, and handing Python's global lock back
and forth around each costs as much as the second core gives.
"""

import contextlib
import functools
import gc
import math
import os
import signal
import threading
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NoReturn

from fetcher.scope import Scope

MAX_CORES = 4  # each takes a process, and so a few megabytes
_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # in cgroup v2, and v1


def cores(cgroup: Path) -> int:
    """How many this container can keep busy."""
    count = len(os.sched_getaffinity(0))
    for files in _QUOTAS:
        with contextlib.suppress(OSError, ValueError):  # the other version, or "max"
            quota, period = map(int, " ".join((cgroup / file).read_text() for file in files).split())
            if quota > 0:
                count = min(count, math.ceil(quota / period))
    return count


@functools.cache
def spare_cores(cgroup: Path) -> threading.Semaphore:
    """The loads of an `infinite` pod share them."""
    return threading.Semaphore(min(MAX_CORES, cores(cgroup)) - 1)


def together(
    scope: Scope, call: Callable[[], object], copies: int, spare: threading.Semaphore, files: Collection[int]
) -> bool:
    """Calls it here and in up to so many copies, all ended on return. False if one of those failed.

    A copy has none of our other threads, so `call` must take no lock. It has only the open `files`.
    """
    pids: list[int] = []
    taken = 0

    def kill() -> None:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)

    try:
        with contextlib.suppress(OSError):  # fewer will do
            while taken < copies and spare.acquire(blocking=False):
                taken += 1
                pids.append(os.fork() or _as_copy(call, files))
        with scope.waking(kill):
            call()
            # Not reaped yet, so that no other process can have one of these ids when `kill` runs.
            ends = [os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT) for pid in pids]
        return not any(end and end.si_status for end in ends)
    finally:
        kill()
        for pid in pids:
            os.waitpid(pid, 0)
        if taken:
            spare.release(taken)


def _as_copy(call: Callable[[], object], files: Collection[int]) -> NoReturn:
    try:
        gc.disable()  # no object may close a file whose number we have used again
        for number in set(map(int, os.listdir("/proc/self/fd"))) - {*files}:  # noqa: PTH208
            os.closerange(number, number + 1)  # another load's program cannot run while it is open here
        call()
        os._exit(0)
    finally:
        os._exit(1)
