"""A function's own resources, under a real kubelet."""

import pytest

from hack.router import Refused
from hack.waiting import eventually

# Fills 200 MiB as it loads, and answers with its cgroup's limits: bytes, and the share of a core.
LARGE = """
from pathlib import Path

DATA = b"x" * (200 << 20)

def main():
    root = Path("/sys/fs/cgroup")
    if (root / "memory.max").exists():
        memory, (quota, period) = (root / "memory.max").read_text(), (root / "cpu.max").read_text().split()
    else:
        memory = (root / "memory/memory.limit_in_bytes").read_text()
        quota, period = ((root / f"cpu/cpu.cfs_{name}_us").read_text() for name in ("quota", "period"))
    return f"{int(memory)} {int(quota) / int(period)}"
"""


async def test_a_function_that_is_killed_for_memory_in_its_pools_pod_runs_with_its_own_resources(release):
    await release.install(functionResources={"enabled": True, "loadCpuLimit": 2})
    space, router = release.space, release.router
    resources = {"requests": {"cpu": "50m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}}
    await space.environment(poolsize=1, terminationGracePeriod=1, resources=resources)
    function = await space.function(code=LARGE)
    with pytest.raises(Refused, match="broke off"):
        await router.get(function)

    function = await space.patch(
        "Function", function, {"spec": {"resources": {"limits": {"memory": "400Mi", "cpu": "250m"}}}}
    )

    async def limited():
        return await router.answer(function) == f"{400 << 20} 0.25"

    await eventually(limited)
