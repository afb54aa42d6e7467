"""The warm path: a signed get and its untap."""

from hack.bench import bare, load, rates
from hack.bench.common import ONE_POD, SECRET, as_routed
from hack.bench.report import Report
from hack.local.cluster import Cluster
from hack.local.space import Space


async def run(report: Report, cluster: Cluster) -> None:
    async with Space(cluster) as space, bare.running(cluster.folder) as (url, pid):
        leader = await space.controller(secret=SECRET)
        await space.environment()
        traffic = load.Leases([as_routed(await space.function(**ONE_POD))], SECRET)
        await space.warm()
        standby = await space.controller(secret=SECRET)
        jobs = {
            "bare aiohttp": load.Job(url, traffic, pid),
            "warmpool": load.Job(leader.url, traffic, leader.process.pid),
            "warmpool, two replicas": load.Job(
                leader.url, traffic, leader.process.pid, replicas=[standby.url]
            ),
        }
        baseline, ours, _ = (await rates.compare(report, jobs)).values()
    report.line("warmpool over bare aiohttp", f"{rates.ratio(ours, baseline):.2f} times")
