"""Checks that the kinds exist, that a controller leads, and that it could serve each pool and function."""

import contextlib
from collections.abc import AsyncIterator, Iterator

from controller.kube import resources
from controller.kube.client import ApiError
from shared.errors import UserError
from shared.wire import Json
from warmpool.commands import access, advice, explain, status
from warmpool.commands.doctor.site import Finding, Site, name_of
from warmpool.commands.output import by_cause, count, listed

KINDS = [kind.plural for kind in (resources.ENVIRONMENTS, resources.FUNCTIONS, resources.PACKAGES)]


async def crds(site: Site) -> AsyncIterator[Finding]:
    group = resources.FUNCTIONS.api_version
    offered = await site.reach.api.find(f"/apis/{group}") or {}
    served = {item["name"] for item in offered.get("resources", ())}
    if missing := [kind for kind in KINDS if kind not in served]:
        yield "failed", f"{group} lacks {', '.join(missing)}; install Fission's CRDs, or upgrade the chart"
    yield "otherwise", f"{group} has {', '.join(KINDS)}"


async def leader(site: Site) -> AsyncIterator[Finding]:
    if site.status is None:
        raise UserError(site.silence)
    controller = site.status["controller"]
    name, hint = controller["leader"], "its log has the cause"
    if not controller["leaseValid"]:
        yield "failed", f"{name} cannot renew its Lease, so its pools cannot refill; {hint}"
    if failing := controller["failingWatches"]:
        yield "failed", f"{name} cannot watch {', '.join(failing)}; {hint}"
    yield "otherwise", f"{name} leads, at version {controller['version']}"


async def reconciles(site: Site) -> AsyncIterator[Finding]:
    for line in status.failing_reconciles(site.report):
        yield "failed", line
    yield "otherwise", "no reconcile keeps failing"


async def nodes(site: Site) -> AsyncIterator[Finding]:
    for line in status.troubled_nodes(site.report):
        yield "warning", line
    yield "otherwise", "no node with pool pods is silent or leaving"


async def pools(site: Site) -> AsyncIterator[Finding]:
    """What they ask for and do not get. `functions` tells of those that cannot refill."""
    found = site.report["pools"]
    troubles = [
        (f"Environment {name_of(pool)}", cause)
        for pool in found
        for cause in (*pool["ignored"], pool["limit"])
        if cause
    ]
    for names, cause in by_cause(troubles):
        yield "warning", f"{names}: {cause}"
    yield "otherwise", f"{count(len(found), 'pool')} with no ignored setting, and not at a limit"


async def functions(site: Site) -> AsyncIterator[Finding]:
    report = site.report
    forwards = report["controller"]["forwardUrl"]
    ours = [function for function in report["functions"] if function["served"] or not forwards]
    passed_on = len(report["functions"]) - len(ours)
    obstacles = {name_of(pool): pool["obstacle"]["message"] for pool in report["pools"] if pool["obstacle"]}
    starved: dict[str, list[str]] = {}  # functions, by their pool's obstacle
    troubles: list[tuple[str, Finding]] = []
    for function in ours:
        obstacle, blocker = obstacles.get(function["environment"]), function["blocker"]
        if obstacle and blocker and blocker["message"].endswith(obstacle):
            starved.setdefault(obstacle, []).append(name_of(function))
        else:
            troubles += [(name_of(function), trouble) for trouble in _troubles(function)]

    unseen = "; those in other namespaces could not be listed"
    with contextlib.suppress(ApiError):
        for metadata in await _unwatched(site):
            if forwards:
                passed_on += 1
            else:
                why = access.unwatched(report, metadata["namespace"])
                troubles.append((name_of(metadata), ("failed", why)))
        unseen = ""

    findings = [(result, f"{names}: {cause}") for names, (result, cause) in by_cause(troubles)]
    for names, cause in by_cause(obstacles.items()):
        if cause in starved:
            blocked = listed(starved[cause])
            findings.append(("failed", f"Environment {names} cannot refill, which blocks {blocked}: {cause}"))
        else:
            findings.append(("warning", f"Environment {names} cannot refill: {cause}"))
    for finding in findings:
        yield finding
    if all(result != "failed" for result, _ in findings):
        others = f", and {passed_on} passed on to {forwards}" if passed_on else ""
        on_trial = [name_of(function) for function in ours if status.on_probation(function)]
        probation = f"; on probation: {listed(on_trial)}" if on_trial else ""
        yield "ok", f"{count(len(ours), 'function')} can be served{others}{unseen}{probation}"


def _troubles(function: Json) -> Iterator[Finding]:
    """They do not name the function, so that others with the same cause have the same words."""
    blocker, error, crash = function["blocker"], function["lastError"], function["lastCrash"]
    if blocker:
        cause = blocker["message"].replace(f"Function {name_of(function)}", "the Function")
        yield "warning" if blocker["cause"] in advice.PASSING else "failed", cause
    elif function["failing"] and error and error["cause"] in advice.OF_CALLS:
        yield "failed", f"its code fails, and there is no good revision to go back to: {error['message']}"
    elif stuck := function["rollout"]["blocker"]:
        what = "its new code was rolled back" if status.is_rolled_back(function) else "its rollout is blocked"
        stand_in = status.stand_in(function)
        yield "warning", f"{what}{stand_in and f', and {stand_in}'}: {stuck['message']}"
    elif crash and (times := crash.get("inLastHour", 0)) > 1:
        yield (
            "warning",
            f"it keeps crashing or hanging, at least {times} times in an hour: {crash['message']}",
        )
    elif explain.unresolved(function) and error["cause"].startswith("load-"):
        yield "warning", f"its last load failed: {error['message']}"
    elif function["failing"]:
        yield "warning", "most of its calls fail"
    if function["rollout"].get("movable"):
        yield "warning", advice.MOVABLE
    for ignored in function["ignored"]:
        yield "warning", ignored


async def _unwatched(site: Site) -> list[Json]:
    if site.report["controller"]["allNamespaces"]:
        return []
    found = await site.reach.api.items(resources.FUNCTIONS.path(site.reach.namespace))
    return [raw["metadata"] for raw in found if access.unwatched(site.report, raw["metadata"]["namespace"])]
