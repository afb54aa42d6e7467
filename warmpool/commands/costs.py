"""The part of `warmpool status` about what pods reserve, and about pools of the wrong size."""

from itertools import groupby

from shared.wire import Json
from warmpool.commands.output import DOUBTFUL, Cell, Page, Styled, Table, count, span

USES = ("idle", "provisioned", "kept-warm", "serving", "retiring")


def page(pools: list[Json], namespace: str) -> Page:
    if not pools:
        return []
    rows: list[list[Cell]] = []
    for place, members in groupby(pools, key=lambda pool: str(pool["namespace"])):
        group = list(members)
        rows += [[place, pool["name"], *_cells([pool])] for pool in group]
        if len(group) > 1:
            rows.append([place, "(all)", *_cells(group)])
    header = ("NAMESPACE", "RESERVED-BY", *map(str.upper, USES))
    skipped = int(all(row[0] == namespace for row in rows))
    advice = [Styled(_advice(pool), DOUBTFUL) for pool in pools if pool["suggestion"]]
    table = Table(header[skipped:], [row[skipped:] for row in rows])
    return ["", table, "", *advice] if advice else ["", table]


def _cells(pools: list[Json]) -> list[str]:
    def cell(use: str) -> str:
        pods, millicores, memory = (
            sum(pool["reserved"].get(use, {}).get(name, 0) for pool in pools)
            for name in ("pods", "millicores", "memoryBytes")
        )
        cpu = f"{millicores}m" if millicores < 1000 else f"{millicores / 1000:.1f}"
        size = f"{memory / 2**20:.0f}Mi" if memory < 2**30 else f"{memory / 2**30:.1f}Gi"
        return f"{count(pods, 'pod')}, {cpu} CPU, {size}" if pods else "-"

    return list(map(cell, USES))


def _advice(pool: Json) -> str:
    seen = pool["suggestion"]
    return (
        f"A poolsize of {seen['poolsize']} would suit {pool['namespace']}/{pool['name']}: in the last"
        f" {span(seen['seconds'])}, it had at most {count(seen['largestBurst'], 'cold start')} within one"
        " refill time."
    )
