"""How many cores this container can keep busy."""

import contextlib
import math
import os
from pathlib import Path

# The files that hold a quota and its period, in versions 2 and 1 of cgroups
_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def available(cgroup: Path) -> int:
    cores = len(os.sched_getaffinity(0))
    for files in _QUOTAS:
        with contextlib.suppress(OSError, ValueError):  # the other version, or "max"
            quota, period = map(int, " ".join((cgroup / file).read_text() for file in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores
