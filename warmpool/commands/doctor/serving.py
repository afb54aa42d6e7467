"""Checks that the kinds exist, that a controller leads, and that it could serve each pool and function."""

import contextlib
from collections.abc import AsyncIterator, Iterator

from controller.kube import resources
from controller.kube.client import ApiError
from shared.wire import Json
from warmpool.commands import access, advice, explain, status
from warmpool.commands.doctor import wording
from warmpool.commands.doctor.site import Finding, Site
from warmpool.commands.output import count

KINDS = [kind.plural for kind in (resources.ENVIRONMENTS, resources.FUNCTIONS, resources.PACKAGES)]


async def crds(site: Site) -> AsyncIterator[Finding]:
    group = resources.FUNCTIONS.api_version
    served = {
        item["name"] for item in (await site.reach.api.find(f"/apis/{group}") or {}).get("resources", ())
    }
    if missing := [kind for kind in KINDS if kind not in served]:
        yield "failed", f"{group} lacks {', '.join(missing)}; install Fission's CRDs, or upgrade the chart"
    else:
        yield "ok", f"{group} has {', '.join(KINDS)}"


async def leader(site: Site) -> AsyncIterator[Finding]:
    if site.status is None:
        yield "failed", site.silence
    else:
        controller = site.status["controller"]
        name, failing = controller["leader"], ", ".join(controller["failingWatches"])
        if not controller["leaseValid"]:
            yield (
                "failed",
                f"{name} cannot renew its Lease, so its pools cannot refill; its log has the cause",
            )
        if failing:
            yield "failed", f"{name} cannot watch {failing}; its log has the cause"
        if controller["leaseValid"] and not failing:
            yield "ok", f"{name} leads, at version {controller['version']}"


async def reconciles(site: Site) -> AsyncIterator[Finding]:
    failing = status.failing_reconciles(site.report)
    for line in failing:
        yield "failed", line
    if not failing:
        yield "ok", "no reconcile keeps failing"


async def pools(site: Site) -> AsyncIterator[Finding]:
    """What they ask for and do not get. `functions` tells of those that cannot refill."""
    found = site.report["pools"]
    troubles = [
        (f"Environment {_name(pool)}", cause)
        for pool in found
        for cause in (*pool.get("ignored", ()), pool.get("limit"))
        if cause
    ]
    for names, cause in wording.by_cause(troubles):
        yield "warning", f"{names}: {cause}"
    if not troubles:
        yield "ok", f"{count(len(found), 'pool')} with no ignored setting, and not at a limit"


async def functions(site: Site) -> AsyncIterator[Finding]:
    report = site.report
    forwards = report["controller"]["forwardUrl"]
    ours = [function for function in report["functions"] if function["served"] or not forwards]
    passed_on = len(report["functions"]) - len(ours)
    obstacles = {_name(pool): pool["obstacle"]["message"] for pool in report["pools"] if pool["obstacle"]}
    starved: dict[str, list[str]] = {}  # functions, by their pool's obstacle
    troubles: list[tuple[str, Finding]] = []
    for function in ours:
        obstacle, blocker = obstacles.get(function["environment"]), function["blocker"]
        if obstacle and blocker and blocker["message"].endswith(obstacle):
            starved.setdefault(obstacle, []).append(_name(function))
        else:
            troubles += [(_name(function), trouble) for trouble in _troubles(function)]

    unseen = "; those in other namespaces could not be listed"
    with contextlib.suppress(ApiError):
        for metadata in await _unwatched(site):
            if forwards:
                passed_on += 1
            else:
                troubles.append(
                    (_name(metadata), ("failed", access.unwatched(report, metadata["namespace"])))
                )
        unseen = ""

    findings = [(result, f"{names}: {cause}") for names, (result, cause) in wording.by_cause(troubles)]
    for names, cause in wording.by_cause(obstacles.items()):
        if cause in starved:
            blocked = wording.listed(starved[cause])
            findings.append(("failed", f"Environment {names} cannot refill, which blocks {blocked}: {cause}"))
        else:
            findings.append(("warning", f"Environment {names} cannot refill: {cause}"))
    for finding in findings:
        yield finding
    if all(result != "failed" for result, _ in findings):
        others = f", and {passed_on} passed on to {forwards}" if passed_on else ""
        yield "ok", f"{count(len(ours), 'function')} can be served{others}{unseen}"


def _name(item: Json) -> str:
    return f"{item['namespace']}/{item['name']}"


def _troubles(function: Json) -> Iterator[Finding]:
    """They do not name the function, so that others with the same cause have the same words."""
    blocker, error = function["blocker"], function["lastError"]
    if blocker:
        cause = blocker["message"].replace(f"Function {_name(function)}", "the Function")
        yield "warning" if blocker["cause"] in advice.PASSING else "failed", cause
    elif stuck := function.get("rollout", {}).get("blocker"):
        yield "warning", f"its rollout is blocked: {stuck['message']}"
    elif explain.unresolved(function) and error["cause"].startswith("load-"):
        yield "warning", f"its last load failed: {error['message']}"
    for ignored in function.get("ignored", ()):
        yield "warning", ignored


async def _unwatched(site: Site) -> list[Json]:
    if site.report["controller"]["allNamespaces"]:
        return []
    found = await site.reach.api.items(resources.FUNCTIONS.path(site.reach.namespace))
    return [raw["metadata"] for raw in found if access.unwatched(site.report, raw["metadata"]["namespace"])]
