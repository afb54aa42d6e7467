"""Lists the Environments in whose pools Fission's own executor still has to start functions."""

from collections.abc import AsyncIterator

from controller.kube.client import ApiError
from controller.kube.resources import FUNCTION_VERSIONS, FUNCTIONS
from controller.records import Function, Key
from shared import labels
from shared.wire import Json
from warmpool.commands import access
from warmpool.commands.doctor.site import Finding, Site, Unknown, name_of, pull_is_denied
from warmpool.commands.output import by_cause

Need = tuple[Key, str, str]  # an Environment, the function or version that needs it, and why


async def environments(site: Site) -> AsyncIterator[Finding]:
    """With -n, the Environments of that namespace. Any namespace's functions may name them."""
    if not site.report["controller"]["forwardUrl"]:
        yield "ok", "no call is forwarded, since fission.forwardUrl is not set"
        return
    only = site.reach.namespace
    report = await site.reach.status("") if only else site.report
    needs, unseen = _unserved(report) + _denied(report), ""
    try:
        needs += await _unlisted(site, report)
    except ApiError as error:
        if error.status != 403:
            raise
        unseen = f"functions that warmpool does not watch may need Fission's pools too: {error}"

    needed: dict[Key, list[tuple[str, str]]] = {}
    for environment, function, why in sorted(needs):
        if only in ("", environment.namespace):
            needed.setdefault(environment, []).append((function, why))
    for environment, functions in needed.items():
        callers = "; ".join(f"{names} ({why})" for names, why in by_cause(functions))
        yield "warning", f"Environment {environment} still needs Fission's pool, for {callers}"
    if unseen:
        raise Unknown(unseen)
    yield "otherwise", f"no forwarded call needs Fission's pools{f' in namespace {only}' if only else ''}"


def _unserved(report: Json) -> list[Need]:
    return [
        (
            Key.parse(item["environment"]),
            name_of(item),
            item["blocker"]["message"].partition(": ")[2],  # after "warmpool does not serve Function ..."
        )
        for item in report["functions"]
        if not item["served"] and item["executorType"] == labels.POOLMGR and item["environment"]
    ]


def _denied(report: Json) -> list[Need]:
    return [
        (Key.parse(item["environment"]), name_of(item), "its registry denies warmpool's fetcher")
        for item in report["functions"]
        if pull_is_denied(item)
    ]


async def _unlisted(site: Site, report: Json) -> list[Need]:
    """Forwarded functions and versions that the status omits, since their namespace is not watched."""
    found = [(raw["metadata"]["name"], raw) for raw in await site.objects(FUNCTIONS)]
    for raw in await site.objects(FUNCTION_VERSIONS):
        name = f"{raw['spec']['functionName']}:{raw['metadata']['name']}"
        found.append((name, raw | {"spec": raw["spec"]["snapshot"]}))
    needs = []
    for name, raw in found:
        function = Function.parse(raw)
        why = access.unwatched(report, function.key.namespace)
        if why and function.executor == labels.POOLMGR and function.environment.name:
            needs.append((function.environment, f"{function.key.namespace}/{name}", why))
    return needs
