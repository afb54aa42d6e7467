"""`warmpool explain`: why a function is slow or failing, and what to do about it."""

import argparse
import time
from collections.abc import Iterator, Sequence

from controller.causes import OF_LOADS
from controller.kube.client import ApiError
from controller.kube.resources import PODS
from controller.records import Key, Pod
from shared.errors import UserError
from shared.wire import Json
from warmpool.commands import access, advice, arguments, output, pod_logs, status
from warmpool.commands.access import Access
from warmpool.commands.output import BAD, DOUBTFUL, GOOD, STRONG, Cell, Page, Styled, Table, count, span

LAST_LINES = 10


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser("explain", "Says why a function is slow or failing, and what to do about it.")
    parser.add_function()
    options = parser.read(argv)
    return access.run(options, lambda reach: _explain(reach, options))


async def _explain(reach: Access, options: argparse.Namespace) -> None:
    report = await reach.find(options.function)
    (function,) = report["functions"]
    problems = [function[name] for name in ("blocker", "lastError", "lastCrash")]
    for problem in filter(None, (*problems, function["rollout"]["blocker"])):
        problem["advice"] = advice.advise(problem["cause"], function, report["controller"])
    function["pool"] = next(iter(report["pools"]), None)
    if failed := function["failedPod"]:
        failed |= await _last_lines(reach, Key(failed["namespace"], failed["name"]))
    if options.output:
        output.show_json(function)
    else:
        output.show([*status.warnings(report), *page(function, time.time())])


async def _last_lines(reach: Access, key: Key) -> Json:
    try:
        pod = Pod.parse(await reach.api.get(PODS.path(*key)))
        return {"log": [line async for line in pod_logs.lines(reach.api, pod, tail=LAST_LINES)]}
    except (ApiError, UserError) as error:
        return {"logError": str(error)}


def page(function: Json, now: float) -> Page:
    facts = Table((), [[Styled(name, STRONG), value] for name, value in _facts(function, now)])
    starts = [
        [f"{span(now - item['time'])} ago", _waited(item), span(item["loadSeconds"]), item["pod"]]
        for item in reversed(function["recentColdStarts"])
    ]
    return [facts, "", Table(("COLD START", "WAITING", "LOADING", "POD"), starts)] if starts else [facts]


def _waited(start: Json) -> str:
    reason = start["reason"]
    return span(start["waitSeconds"]) if reason == "callers" else f"nobody ({reason})"


def _facts(function: Json, now: float) -> Iterator[tuple[str, Cell]]:
    pool, pods = function["pool"], function["pods"]
    blocker, error, crash = function["blocker"], function["lastError"], function["lastCrash"]
    hung = crash and crash["exitCode"] is None
    yield "Function:", f"{function['namespace']}/{function['name']}"
    if blocker and blocker["cause"] == "load-failed" and crash and not hung:
        yield "Blocked by:", Styled(f"{crash['cause']}: it crashes as it loads", BAD)
    elif blocker:
        style = DOUBTFUL if blocker["cause"] in advice.PASSING else BAD
        yield "Blocked by:", Styled(f"{blocker['cause']}: {blocker['message']}", style)
        yield "What to do:", blocker["advice"]
    elif function["failing"] and error and error["cause"] in OF_LOADS:
        yield "Blocked by:", Styled("its last load failed; the next call tries again", BAD)
    elif function["failing"] and function["rollout"].get("verdict", "failed") != "failed":
        yield "Blocked by:", Styled("nothing, but most of its calls fail", BAD)
        yield "What to do:", f"Read its log: warmpool logs {function['name']} -n {function['namespace']}"
    elif function["failing"]:
        yield "Blocked by:", Styled("its code fails, and there is no good revision to go back to", BAD)
    elif status.is_rolled_back(function):
        yield "Blocked by:", Styled("nothing, but its new code has failed and is rolled back", DOUBTFUL)
    elif crash:
        what = "a call has timed out" if hung else "it has crashed"
        yield "Blocked by:", Styled(f"nothing now, but {what}", DOUBTFUL)
    else:
        yield "Blocked by:", Styled("nothing", GOOD)
    if not function["served"]:
        return

    for text in (*function["ignored"], *(pool["ignored"] if pool else ())):
        yield "Warning:", Styled(text, DOUBTFUL)
    if function["rollout"].get("movable"):
        yield "Warning:", Styled(advice.MOVABLE, DOUBTFUL)
    stuck = function["rollout"]["blocker"]
    if status.is_changing(function):
        yield from _rollout(function)
    if error and not (crash and crash["message"] == error["message"]):
        yield "Last error:", f"{span(now - error['time'])} ago, status {error['status']}: {error['message']}"
        if not (blocker or stuck) and unresolved(function):
            yield "What to do:", error["advice"]
    elif not crash:
        yield "Last error:", "none"
    if crash:
        heading = "Last timeout:" if hung else "Last crash:"
        yield heading, Styled(f"{span(now - crash['time'])} ago: {crash['message']}", BAD)
        if crash["cause"] != (stuck or {}).get("cause"):
            yield "What to do:", crash["advice"]
    if failed := function["failedPod"]:
        yield from _log(failed)
    if pool:
        refill = f"a new pod takes {span(pool['refillSeconds'])}"
        yield "Pool:", f"{function['environment']}, {pool['ready']} of {pool['wanted']} ready; {refill}"
        if pool["limit"]:
            yield "", Styled(pool["limit"].capitalize(), DOUBTFUL)
        if pool["obstacle"] and not (blocker and blocker["cause"] == pool["obstacle"]["cause"]):
            yield "", Styled(f"It cannot refill: {pool['obstacle']['message']}", DOUBTFUL)
    states = [pod["state"] for pod in pods if not pod.get("reserve")]
    yield (
        "Pods:",
        f"{states.count('serving')} serving, {states.count('loading')} loading, of at most"
        f" {function['concurrency']}; {count(sum(pod['leases'] for pod in pods), 'lease')},"
        f" {count(function['waiting'], 'call')} waiting",
    )
    if provisioned := function["provisioned"]:
        ready, target, ahead = provisioned["ready"], provisioned["target"], provisioned["ahead"]
        coming = f"; {ahead} for a window that opens soon" if ahead > target else ""
        yield "Provisioned:", f"{ready} of {target} ready{coming}"
    if headroom := function["headroom"]:
        yield "Headroom:", f"{count(headroom, 'free lease')} while it is in use"
    if function.get("keptWarm"):
        yield "Kept warm:", "by the operator's budget, while its next call is likely enough"
    if (usage := function.get("usage")) and usage["calls"]:
        yield "Calls:", _calls(usage)
    yield "Cold starts:", _verdict(function)
    if function.get("bytecode"):
        yield "Warning:", Styled(function["bytecode"], DOUBTFUL)


def _calls(usage: Json) -> str:
    errors = "no router's statuses were read" if usage["errors"] is None else count(usage["errors"], "error")
    mean = "" if usage["meanSeconds"] is None else f"; {span(usage['meanSeconds'])} on average"
    return f"{usage['calls']}; {errors}, {count(usage['timeouts'], 'timeout')}{mean}"


def _log(pod: Json) -> Iterator[tuple[str, Cell]]:
    if "logError" in pod:
        yield "Its log:", f"is kept in pod {pod['name']}, but cannot be read: {pod['logError']}"
    else:
        first, *rest = pod["log"] or ["is empty"]
        yield "Its log:", first
        yield from (("", line) for line in rest)


def _rollout(function: Json) -> Iterator[tuple[str, Cell]]:
    rollout, counts = function["rollout"], status.pod_counts(function)
    pods = ", ".join(f"{number} {name}" for name, number in counts.items() if number) or "none yet"
    target = f", to revision {rollout['revision']}" if rollout["revision"] else ""
    yield "Rollout:", f"{rollout['strategy']}{target}; pods: {pods}"
    if status.on_probation(function):
        yield "", Styled("It is on probation: it serves, and is not yet proven", DOUBTFUL)
    for pod in function["pods"]:
        if pod.get("reserve"):
            yield "", f"{pod['name']} is in reserve, and serves again if the new code fails"
        elif pod["outdated"]:
            yield "", f"{pod['name']}, on {pod.get('node')}, serves until it is replaced ({pod['outdated']})"
        elif pod["state"] == "retired":
            yield "", f"{pod['name']} is retiring, with {count(pod['leases'], 'lease')}"
    if stuck := rollout["blocker"]:
        how = "was rolled back for" if status.is_rolled_back(function) else "is blocked by"
        yield "", Styled(f"It {how} {stuck['cause']}: {stuck['message']}", BAD)
        if stand_in := status.stand_in(function):
            yield "", f"Meanwhile {stand_in}"
        if stuck["cause"] != (function["blocker"] or {}).get("cause"):
            yield "What to do:", stuck["advice"]


def unresolved(function: Json) -> bool:
    """Whether no cold start has worked since the last error."""
    error = function["lastError"]
    return bool(error) and all(item["time"] < error["time"] for item in function["recentColdStarts"])


def _verdict(function: Json) -> str:
    if not (recent := [item for item in function["recentColdStarts"] if item["reason"] == "callers"]):
        return str(function["coldStarts"] or "none yet")
    waiting, loading = (sum(item[name] for item in recent) for name in ("waitSeconds", "loadSeconds"))
    most = "waiting for a pod, which a larger pool avoids" if waiting > loading else "loading the function"
    mean = span((waiting + loading) / len(recent))
    return f"{function['coldStarts']}; lately {mean} on average, most of it {most}"
