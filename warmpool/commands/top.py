"""`warmpool top`: functions by the time that their callers have waited, with the setting that would help."""

import argparse
from collections.abc import Sequence

from shared.errors import UserError
from shared.wire import Json
from warmpool.commands import access, arguments, output, status
from warmpool.commands.access import Access
from warmpool.commands.output import Cell, Page, Table, count, span

HEADER = ("NAMESPACE", "FUNCTION", "WAITED", "COLD-STARTS", *status.CALLS, "POD-TIME", "WOULD-HELP")


def main(argv: Sequence[str]) -> int:
    options = arguments.Parser("top", "Ranks functions by the time that their callers have waited.").read(
        argv
    )
    return access.run(options, lambda reach: _top(reach, options))


async def _top(reach: Access, options: argparse.Namespace) -> None:
    report = await reach.status(reach.namespace)
    if cause := access.unwatched(report, reach.namespace):
        raise UserError(cause)
    if "keepWarm" not in report:
        raise UserError("the controller counts no calls: that takes warmpool 0.3 or later")
    ranked = sorted(
        (function for function in report["functions"] if function["served"]),
        key=lambda function: (-function["usage"]["waitedSeconds"], -function["usage"]["calls"]),
    )
    if options.output:
        fields = ("namespace", "name", "coldStarts")
        functions = [{name: function[name] for name in fields} | function["usage"] for function in ranked]
        output.show_json({"functions": functions, "keepWarm": report["keepWarm"]})
    else:
        output.show([*status.warnings(report), *page(ranked, report["keepWarm"], reach.namespace)])


def page(functions: list[Json], keep_warm: Json, namespace: str) -> Page:
    skipped = int(bool(namespace))
    table = Table(HEADER[skipped:], [_row(function)[skipped:] for function in functions])
    if keep_warm["budget"] or not keep_warm["savedColdStarts"]:
        return [table if functions else "No Functions."]
    saved = f"{count(keep_warm['savedColdStarts'], 'cold start')} and {span(keep_warm['savedSeconds'])}"
    return [table, "", f"controller.keepWarm={keep_warm['suggested']} would have saved about {saved}."]


def _row(function: Json) -> list[Cell]:
    usage = function["usage"]
    return [
        function["namespace"],
        function["name"],
        span(usage["waitedSeconds"]) if usage["waitedSeconds"] else "-",
        function["coldStarts"],
        *status.calls(function),
        span(usage["podSeconds"]) if usage["podSeconds"] else "-",
        usage["remedy"] or "-",
    ]
