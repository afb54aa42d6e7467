"""The controller's memory while pods and their Functions come and go."""

from hack.bench import load, usage
from hack.bench.common import BRIEF, SECRET, each
from hack.bench.crowd import Crowd
from hack.bench.report import Report
from hack.local.cluster import Cluster
from hack.local.node import BARE_IMAGE
from hack.local.space import Space
from hack.waiting import eventually

SETTLING, ROUNDS = 3, 5  # the first rounds let the heap reach its size


async def run(report: Report, cluster: Cluster) -> None:
    """Most pods are adopted, lent, and deleted by others. A twentieth more go all the way from the pool."""
    adopted = report.size(2000, 200)
    spent = adopted // 20
    async with Space(cluster) as space:
        crowd = await Crowd.of_one(space)
        pool = await space.sibling()
        await pool.environment(image=BARE_IMAGE, poolsize=8, **BRIEF)
        once = await pool.function(onceOnly=True)
        controller = await space.controller(
            "--reaper-interval=1s", f"--namespaces={pool.name}", secret=SECRET
        )

        async def spend(_: int) -> None:
            await controller.untap(once, await controller.get(once))

        async def knows(pods: int) -> bool:
            metrics = (await controller.read("/metrics")).text.splitlines()
            return (
                sum(line.startswith("warmpool_function_pods{") and line[-3:] == "1.0" for line in metrics)
                == pods
            )

        sizes = []
        for _ in range(SETTLING + ROUNDS):
            await crowd.grow(1 + adopted)
            await eventually(lambda: knows(1 + adopted), 600, interval=0.5)
            await load.run(crowd.job(controller), 0)
            await each(range(spent), spend, at_once=8)
            await crowd.disperse()
            await eventually(lambda: knows(1), 600, interval=0.5)
            await pool.warm(size=8)
            sizes.append(usage.megabytes(controller.process.pid))
    report.line(f"after each round of {adopted + spent:,} pods", "  ".join(f"{s:.1f}" for s in sizes) + " MB")
    growth = sizes[-1] - sizes[SETTLING - 1]
    report.line(f"change over the last {ROUNDS * (adopted + spent):,} pods", f"{growth:+.1f} MB")
