"""Measures warmpool, each figure beside its baseline from the same run."""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import orjson

from hack import fission
from hack.bench import (
    ahead,
    changes,
    churn,
    cold,
    deploys,
    keep_warm,
    keep_warm_cluster,
    load,
    neighbour,
    nodes,
    packages,
    rates,
    samples,
    scale,
    sizing,
    usage,
    warm,
    watches,
)
from hack.bench.common import as_routed
from hack.bench.report import Report
from hack.local.cluster import SECRET_VARIABLE, Cluster, local_cluster
from hack.node import cluster as real
from hack.node import images
from shared.errors import UserError

Row = Callable[[Report], Awaitable[None]]


def _local(row: Callable[[Report, Cluster], Awaitable[None]]) -> Row:
    """Each row has a new cluster, so that none inherits another's load. Kubernetes' rate limits are raised,
    so that they are not what is measured."""

    async def run(report: Report) -> None:
        async with local_cluster(throttled=False) as cluster:
            await row(report, cluster)

    return run


def _on_node(
    name: str, row: Callable[[Report, real.Node], Awaitable[None]], *needs: Callable[[], object]
) -> Row:
    """The row runs again inside a new node, where pods can be reached, unless one of `needs` fails."""

    async def run(report: Report) -> None:
        if node := real.Node.current():
            await row(report, node)
            return
        try:
            for need in (fission.Release.find, real.check, *needs):
                need()
        except UserError as reason:
            report.skipped(name, str(reason))
            return
        archives = images.ours()
        with real.Node.started() as node, tempfile.NamedTemporaryFile("r", dir=node.folder) as verdicts:
            node.load(*archives)
            flags = [f"--inside={verdicts.name}", *["--quick"] * report.quick]
            flags += [f"--plots={report.folder}"] if report.folder else []
            if node.call(sys.executable, "-m", "hack.bench", name, *flags):
                raise UserError("the comparison with Fission failed")
            report.verdicts += verdicts.read().splitlines()

    return run


ROWS: dict[str, tuple[str, Row]] = {
    "cold": ("Cold starts, and the fetcher's memory", _local(cold.run)),
    "warm": ("Signed gets and untaps per second", _local(warm.run)),
    "scale": ("10,000 specialized pods", _local(scale.run)),
    "watches": ("Many namespaces, large Packages and unrelated ConfigMaps", _local(watches.run)),
    "neighbour": ("Cold starts beside a namespace whose writes are held up", _local(neighbour.run)),
    "packages": (
        "Real packages through Fission's router; needs root, npm and FISSION_*",
        _on_node(
            "packages", packages.run, fission.runtime_archives, fission.builder_archive, samples.download
        ),
    ),
    "bad-deploys": (
        "Bad code and a hung call, through Fission's router; needs the same but for npm",
        _on_node("bad-deploys", deploys.bad, fission.runtime_archives),
    ),
    "sound-deploys": (
        "Good code that meets killed pods, a failover and 404s; needs the same",
        _on_node("sound-deploys", deploys.sound, fission.runtime_archives),
    ),
    "nodes": (
        "Three nodes that leave or go silent, beside Fission; needs the same",
        _on_node("nodes", nodes.run, fission.runtime_archives),
    ),
    "changes": ("What callers feel of a change; beside Fission, if it is there", _local(changes.run)),
    "ahead": ("Provisioned pods, headroom and timers; beside Fission, if it is there", _local(ahead.run)),
    "churn": ("Memory while pods come and go", _local(churn.run)),
    "keep-warm": ("The budget against fixed idle timeouts, on virtual time; needs --trace", keep_warm.run),
    "keep-warm-cluster": ("The same on the local cluster, sped up", _local(keep_warm_cluster.run)),
    "sizing": ("Self-sizing against a fixed pool, simulated", sizing.simulated),
    "sizing-cluster": ("The same on the local cluster", _local(sizing.on_cluster)),
}


async def _rows(report: Report, names: list[str]) -> None:
    print(usage.machine())
    for name in names:
        title, row = ROWS[name]
        print(f"\n{name}: {title}", flush=True)
        began, before = time.monotonic(), os.getloadavg()[0]
        await row(report)
        seconds, after = time.monotonic() - began, os.getloadavg()[0]
        print(f"  ({seconds:.0f} s; load average {before:.1f} before, {after:.1f} after)")
    print("\nSummary" + " (of a quick run, whose sizes are too small to judge by)" * report.quick)
    print("\n".join(f"  {verdict}" for verdict in report.verdicts))


async def _inside(report: Report, name: str) -> None:
    await ROWS[name][1](report)


async def _executor(report: Report, url: str, file: Path, connections: int) -> None:
    try:
        function = as_routed(orjson.loads(file.read_bytes()))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"cannot read a Function from {file}: {error}") from None
    traffic = load.Leases([function], os.environ.get(SECRET_VARIABLE, ""))
    await rates.compare(report, {url: load.Job(url, traffic, connections=connections)})


def main() -> None:
    listing = "\n".join(f"  {name:<16}{title}" for name, (title, _) in ROWS.items())
    parser = argparse.ArgumentParser(
        "python -m hack.bench",
        description=__doc__,
        epilog=f"rows:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="which to run; all of them if none is named")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="where to draw the plots")
    parser.add_argument(
        "--trace", type=Path, metavar="FILE", help="a CSV of calls in each minute, or its gzip"
    )
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)  # a node; where to leave the verdicts
    other = parser.add_argument_group(
        f"to load any executor's warm path instead, signed by {SECRET_VARIABLE}"
    )
    other.add_argument("--url", help="such as http://executor.fission")
    other.add_argument("--function", type=Path, metavar="FILE", help="from kubectl get function NAME -o json")
    other.add_argument("--connections", type=int, default=16, metavar="N", help="each holds one lease (16)")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no row is named {min(unknown)}; there are {', '.join(ROWS)}")
    if bool(options.url) != bool(options.function) or (options.url and options.rows):
        parser.error("--url and --function go together, and with no row")
    if options.url and not options.url.startswith(("http://", "https://")):
        parser.error("--url must start with http:// or https://")
    if options.connections < 1:
        parser.error("--connections must be at least 1")
    if options.plots and not options.plots.is_dir():
        parser.error(f"{options.plots} is not a folder")

    report = Report(options.quick, options.plots, options.trace)
    if options.inside:
        asyncio.run(_inside(report, *options.rows))
        options.inside.write_text("\n".join(report.verdicts))
    elif options.url:
        asyncio.run(_executor(report, options.url, options.function, options.connections))
    else:
        asyncio.run(_rows(report, options.rows or list(ROWS)))


if __name__ == "__main__":
    try:
        main()
    except UserError as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)
