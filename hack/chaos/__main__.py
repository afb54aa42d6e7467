"""Runs the chaos test on a local cluster of its own, and prints what happened."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hack.chaos import unfenced
from hack.chaos.run import Report, run
from hack.local.cluster import local_cluster
from hack.local.programs import WARMPOOL
from hack.local.space import Space


async def on_a_cluster(folder: Path, seed: int, faults: int, warmpool: Sequence[str]) -> Report:
    async with local_cluster(folder, warmpool=warmpool) as cluster, Space(cluster) as space:
        return await run(space, seed, faults)


def main() -> int:
    parser = argparse.ArgumentParser("python -m hack.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200, help="the least number of faults")
    parser.add_argument("--unfenced", action="store_true", help="without the fetcher's fence, to see it fail")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="warmpool-chaos-"))
    print(f"Logs are in {folder}, and stay there if the run fails.", flush=True)
    warmpool = unfenced.COMMAND if options.unfenced else WARMPOOL
    report = asyncio.run(on_a_cluster(folder, options.seed, options.faults, warmpool))
    for title, counts in (("faults", report.faults), ("calls", report.calls)):
        print(f"\n{counts.total()} {title}")
        for name, count in sorted(counts.items()):
            print(f"{count:8}  {name}")
    print("\nIt came to", *(f"{count:8}  {name}" for name, count in report.coverage.items()), sep="\n")
    print(f"\n{len(report.violations)} violations", *report.violations, sep="\n")
    if report.violations:
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
