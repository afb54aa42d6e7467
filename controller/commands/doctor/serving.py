"""Checks that the kinds exist, that a controller leads, and that it could serve each function."""

import contextlib
from collections.abc import AsyncIterator

from controller.commands import access, advice, explain
from controller.commands.doctor.site import CONTROLLERS, Finding, Site
from controller.commands.output import count
from controller.kube import resources
from controller.kube.client import ApiError
from controller.records import Pod
from shared.wire import Json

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
            yield "failed", f"{name} cannot renew its Lease, and starts no pods; its log has the cause"
        if failing:
            yield "failed", f"{name} cannot watch {failing}; its log has the cause"
        if controller["leaseValid"] and not failing:
            yield "ok", f"{name} leads, at version {controller['version']}"
    if site.deployment:
        for raw in await site.reach.api.items(resources.PODS.path(site.reach.home), CONTROLLERS):
            if not ((pod := Pod.parse(raw)).ready or pod.terminating or pod.finished):
                logs = f"see kubectl logs {pod.key.name} -n {pod.key.namespace}"
                yield (
                    "warning",
                    f"{pod.key.name} is not ready: {pod.obstacle.message if pod.obstacle else logs}",
                )


async def functions(site: Site) -> AsyncIterator[Finding]:
    report = site.report
    forwards = report["controller"]["forwardUrl"]
    ours = [function for function in report["functions"] if function["served"] or not forwards]
    passed_on = len(report["functions"]) - len(ours)
    findings = list(filter(None, map(_trouble, ours)))
    for pool in report["pools"]:
        if obstacle := pool["obstacle"]:
            name = f"Environment {pool['namespace']}/{pool['name']}"
            findings.append(("warning", f"{name} cannot refill: {obstacle['message']}"))

    unseen = "; those in other namespaces could not be listed"
    with contextlib.suppress(ApiError):
        for metadata in await _unwatched(site):
            if forwards:
                passed_on += 1
            else:
                why = access.unwatched(report, metadata["namespace"])
                findings.append(("failed", f"{metadata['namespace']}/{metadata['name']}: {why}"))
        unseen = ""
    for finding in findings:
        yield finding
    if all(result != "failed" for result, _ in findings):
        others = f", and {passed_on} passed on to {forwards}" if passed_on else ""
        yield "ok", f"{count(len(ours), 'function')} can be served{others}{unseen}"


def _trouble(function: Json) -> Finding | None:
    name, blocker, error = (
        f"{function['namespace']}/{function['name']}",
        function["blocker"],
        function["lastError"],
    )
    if blocker:
        return "warning" if blocker["cause"] in advice.PASSING else "failed", f"{name}: {blocker['message']}"
    if stuck := function.get("rollout", {}).get("blocker"):
        return "warning", f"{name}: its rollout is blocked: {stuck['message']}"
    if ignored := function.get("ignored"):
        return "warning", f"{name}: {'; '.join(ignored)}"
    if explain.unresolved(function) and error["cause"].startswith("load-"):
        return "warning", f"{name}: its last load failed: {error['message']}"
    return None


async def _unwatched(site: Site) -> list[Json]:
    if site.report["controller"]["allNamespaces"]:
        return []
    found = await site.reach.api.items(resources.FUNCTIONS.path(site.reach.namespace))
    return [raw["metadata"] for raw in found if access.unwatched(site.report, raw["metadata"]["namespace"])]
