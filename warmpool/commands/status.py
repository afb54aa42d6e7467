"""`warmpool status`: each pool and each function, as the leader sees them."""

import argparse
import asyncio
import sys
import time
from collections.abc import AsyncIterator, Sequence

from controller.kube.client import ApiError
from shared import settings
from shared.errors import UserError, printable
from shared.wire import Json
from warmpool.commands import access, advice, arguments, costs, output
from warmpool.commands.access import Access
from warmpool.commands.output import BAD, DOUBTFUL, FAINT, GOOD, Cell, Page, Styled, Table

POOLS = ("ENVIRONMENT", "READY", "WANTED", "WAITING", "REFILL", "STATE")
CALLS = ("CALLS", "ERRORS", "TIMEOUTS", "MEAN")
FUNCTIONS = ("FUNCTION", "PODS", "LEASES", "WEBSOCKETS", "WAITING", *CALLS, "COLD-STARTS", "REAP-IN", "STATE")
ROLLOUTS = ("ROLLOUT", "STRATEGY", "UP-TO-DATE", "OUTDATED", "RESERVE", "LOADING", "RETIRING", "STATE")


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser("status", "Shows each pool and function.")
    add, duration = parser.add_argument, arguments.checked(settings.duration)
    add("-w", "--watch", action="store_true", help="keep showing changes")
    add("--interval", type=duration, default=2, metavar="TIME", help="between looks of --watch; default 2s")
    options = parser.read(argv)
    return access.run(options, lambda reach: _status(reach, options))


async def _status(reach: Access, options: argparse.Namespace) -> None:
    report = await reach.status(reach.namespace)
    if cause := access.unwatched(report, reach.namespace):
        raise UserError(cause)
    if options.watch:
        await _watch(_reports(reach, report, options.interval), reach.namespace, bool(options.output))
    elif options.output:
        output.show_json(report)
    else:
        output.show(page(report, reach.namespace))


async def _reports(reach: Access, first: Json, interval: float) -> AsyncIterator[Json | str]:
    """For ever. A failure, such as a change of leader, gives its cause."""
    yield first
    while True:
        await asyncio.sleep(interval)
        try:
            yield await reach.status(reach.namespace)
        except (UserError, ApiError) as error:
            yield f"{error}; trying again"


async def _watch(reports: AsyncIterator[Json | str], namespace: str, as_json: bool) -> None:
    if sys.stdout.isatty() and not as_json:
        with output.screen() as show:
            async for report in reports:
                show([Styled(report, BAD)] if isinstance(report, str) else page(report, namespace))
    last = ""
    async for report in reports:
        if isinstance(report, str):
            text, stream = f"warmpool status: {printable(report)}", sys.stderr
        else:
            text = output.as_json(report) if as_json else output.plain(page(report, namespace)) + "\n"
            stream = sys.stdout
        if text != last:
            print(last := text, file=stream, flush=True)


def page(report: Json, namespace: str) -> Page:
    def table(kind: str, header: Sequence[str], rows: list[list[Cell]]) -> Cell | Table:
        if not rows:
            return f"No {kind} in {f'namespace {namespace}' if namespace else 'any watched namespace'}."
        if all(row[0] == namespace for row in rows):
            return Table(header, [row[1:] for row in rows])
        return Table(("NAMESPACE", *header), rows)

    rollouts = [_rollout(function) for function in report["functions"] if is_changing(function)]
    movable = [function["name"] for function in report["functions"] if function["rollout"].get("movable")]
    return [
        *warnings(report),
        table("Environments", POOLS, list(map(_pool, report["pools"]))),
        "",
        table("Functions", FUNCTIONS, list(map(_function, report["functions"]))),
        *(["", table("rollouts", ROLLOUTS, rollouts)] if rollouts else []),
        *(["", f"{output.listed(movable)}: {advice.MOVABLE}."] if movable else []),
        *costs.page(report["pools"], namespace),
    ]


def warnings(report: Json) -> Page:
    """Reasons to doubt the rest of a report."""
    controller, lines = report["controller"], []
    if not controller["leaseValid"]:
        lines.append("The leader cannot renew its Lease, so its pools cannot refill.")
    if controller["failingWatches"]:
        lines.append(f"The leader cannot watch {', '.join(controller['failingWatches'])}.")
    lines = [f"{line} Run `warmpool doctor`." for line in lines]
    return [Styled(line, BAD) for line in (*lines, *failing_reconciles(report), *troubled_nodes(report))]


def troubled_nodes(report: Json) -> list[str]:
    return [
        f"Node {node['name']} {'is silent' if node['silent'] else 'is leaving'}"
        + f" ({', '.join(node['taints'])})" * bool(node["taints"])
        + f", and has {output.count(node['pods'], 'pool pod')}."
        for node in report.get("nodes", ())
    ]


def failing_reconciles(report: Json) -> list[str]:
    """One line for each cause, with the first object that has it."""
    causes: dict[tuple[str, str], list[Json]] = {}
    for item in report["failingReconciles"]:
        causes.setdefault((item["queue"], item["error"].replace(item["name"], "")), []).append(item)
    lines = []
    for first, *others in causes.values():
        name = f"{first['namespace']}/{first['name']}".strip("/") + f" and {len(others)} more" * bool(others)
        since = output.span(first["seconds"])
        lines.append(f"Reconciling {first['queue']} has failed for {since}, for {name}: {first['error']}")
    return lines


def _pool(pool: Json) -> list[Cell]:
    state = Styled("ready", GOOD) if pool["ready"] >= pool["wanted"] else Styled("filling", DOUBTFUL)
    if pool["limit"]:
        state = Styled("pod-limit", DOUBTFUL)
    counts = (pool[name] for name in ("namespace", "name", "ready", "wanted", "waiting"))
    obstacle = pool["obstacle"] and Styled(pool["obstacle"]["cause"], BAD)
    return [*counts, output.span(pool["refillSeconds"]), obstacle or state]


def is_changing(function: Json) -> bool:
    rollout = function["rollout"]
    unsettled = rollout["inProgress"] or rollout.get("rolledBack") or on_probation(function)
    return bool(unsettled or pod_counts(function)["retiring"])


def on_probation(function: Json) -> bool:
    return bool(function["rollout"].get("verdict") == "probation")


def is_rolled_back(function: Json) -> bool:
    """Its stored code was tried, and has failed. The last good code also stands in during a build."""
    return bool(function["rollout"].get("rolledBack") and function["rollout"]["revision"])


def stand_in(function: Json) -> str:
    """What serves in place of its stored code, if anything does."""
    rollout = function["rollout"]
    if not rollout.get("rolledBack"):
        return ""
    good = rollout["lastGood"]
    for_now = "" if good["loadable"] else " while its pods last, but cannot be loaded again"
    return f"the last good revision, {good['revision']}, serves{for_now}"


def _pod_state(pod: Json) -> str:
    return "reserve" if pod.get("reserve") else "outdated" if pod["outdated"] else str(pod["state"])


def pod_counts(function: Json) -> dict[str, int]:
    states = list(map(_pod_state, function["pods"]))
    names = {
        "up to date": "serving",
        "outdated": "outdated",
        "in reserve": "reserve",
        "loading": "loading",
        "retiring": "retired",
    }
    return {name: states.count(state) for name, state in names.items()}


def _rollout(function: Json) -> list[Cell]:
    strategy, counts = function["rollout"]["strategy"], pod_counts(function).values()
    return [function["namespace"], function["name"], strategy, *counts, _rollout_state(function)]


def _rollout_state(function: Json) -> Styled:
    rollout = function["rollout"]
    if blocker := rollout["blocker"]:
        if is_rolled_back(function):
            lost = "" if rollout["lastGood"]["loadable"] else " (no new pods)"
            return Styled(f"rolled back{lost}: {blocker['cause']}", BAD)
        return Styled(f"blocked: {blocker['cause']}", BAD)
    if on_probation(function):
        return Styled("probation", DOUBTFUL)
    return Styled("replacing", DOUBTFUL) if rollout["inProgress"] else Styled("finishing", FAINT)


def calls(function: Json) -> list[Cell]:
    """A dash for what is not known."""
    usage = function.get("usage", {})
    counts = (usage.get(name) for name in ("calls", "errors", "timeouts"))
    mean = usage.get("meanSeconds")
    return [
        *("-" if count is None else count for count in counts),
        "-" if mean is None else output.span(mean),
    ]


def _function(function: Json) -> list[Cell]:
    pods, blocker = function["pods"], function["blocker"]
    serving = sum(pod["state"] == "serving" and not pod.get("reserve") for pod in pods)
    due = [pod["reapInSeconds"] for pod in pods if pod["reapInSeconds"] is not None]
    state = Styled("warm", GOOD) if serving else Styled("cold", FAINT)
    if function["failing"]:
        state = Styled("failing", BAD)
    elif is_rolled_back(function):
        state = Styled(f"{state.text}, rolled back", DOUBTFUL)
    elif crash := function["lastCrash"]:
        ago = output.span(time.time() - crash["time"])
        state = Styled(f"{state.text}, {crash['cause']} {ago} ago", DOUBTFUL)
    return [
        function["namespace"],
        function["name"],
        serving,
        sum(pod["leases"] for pod in pods),
        sum(pod["websocket"] for pod in pods),
        function["waiting"],
        *calls(function),
        function["coldStarts"],
        output.span(min(due)) if due else "-",
        Styled(blocker["cause"], BAD if function["served"] else FAINT) if blocker else state,
    ]
