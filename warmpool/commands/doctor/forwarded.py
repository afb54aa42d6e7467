"""Which of Fission's own pools its executor still has to start functions in, and which it does not."""

from collections import Counter
from collections.abc import AsyncIterator

from controller.causes import Cause
from controller.kube.client import ApiError
from controller.kube.resources import FUNCTION_VERSIONS, FUNCTIONS, PACKAGES
from controller.records import Function, Key
from shared import labels
from shared.wire import Json
from warmpool.commands import access
from warmpool.commands.doctor import router
from warmpool.commands.doctor.site import Finding, Site, Unknown, name_of
from warmpool.commands.output import by_cause, count, listed

FISSIONS_IDLE_PODS = f"{labels.EXECUTOR_TYPE}={labels.POOLMGR},managed=true,!{labels.POOL}"
# Those that nodes usually pull from with an identity of their own
CLOUD_REGISTRIES = (".amazonaws.com", "gcr.io", ".pkg.dev", ".azurecr.io")

Need = tuple[Key, str, str]  # an Environment, the function or version that needs it, and why


async def environments(site: Site) -> AsyncIterator[Finding]:
    """With -n, the Environments of that namespace. Any namespace's functions may name them."""
    if not site.report["controller"]["forwardUrl"]:
        yield "ok", "no call is forwarded, since fission.forwardUrl is not set"
        return
    only = site.reach.namespace
    needs, unseen = await _needs(site)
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


async def unneeded(site: Site) -> AsyncIterator[Finding]:
    """Fission's executor fills its pools again whenever it restarts."""
    tags = [pod["metadata"]["labels"] for pod in await site.pods(FISSIONS_IDLE_PODS)]
    if not (tags and await router.all_call_us(site)):
        return
    needs, unseen = await _needs(site)
    if unseen:
        raise Unknown(unseen)
    idle = Counter(
        f"{tag.get(labels.ENVIRONMENT_NAMESPACE)}/{tag.get(labels.ENVIRONMENT_NAME)}" for tag in tags
    )
    ours = set(map(name_of, site.report["pools"])) - {str(environment) for environment, _, _ in needs}
    if pools := sorted(ours & idle.keys()):
        pods = count(sum(idle[name] for name in pools), "idle pod")
        cure = "empty those pools, as in the last step of the migration"
        yield "warning", f"Fission keeps {pods} for Environment {listed(pools)}, which no call needs; {cure}"


async def _needs(site: Site) -> tuple[list[Need], str]:
    """And why there may be more."""
    report = await site.reach.status("") if site.reach.namespace else site.report
    needs = _unserved(report)
    try:
        needs += await _unlisted(site, report)
        needs += await _not_pulled(site, report)
    except ApiError as error:
        if error.status != 403:
            raise
        return needs, f"functions that warmpool does not watch may need Fission's pools too: {error}"
    return needs, ""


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


async def _not_pulled(site: Site, report: Json) -> list[Need]:
    """Fission has the kubelet pull a package's image, and our fetcher does not have its node's identity."""
    doubtful = {
        name_of(raw["metadata"]) for raw in await site.objects(PACKAGES) if await _may_need_node(site, raw)
    }
    needs = []
    for item in report["functions"]:
        need = Key.parse(item["environment"]), name_of(item)
        if item["lastError"] and item["lastError"]["cause"] == Cause.PULL_DENIED:
            needs.append((*need, "its registry denies warmpool's fetcher"))
        elif item["served"] and item["package"] in doubtful and item["rollout"].get("verdict") == "untried":
            needs.append((*need, "its image is in a cloud's registry, has no pull Secret, and is untried"))
    return needs


async def _may_need_node(site: Site, package: Json) -> bool:
    oci = package["spec"].get("deployment", {}).get("oci") or {}
    in_a_cloud = oci.get("image", "").partition("/")[0].endswith(CLOUD_REGISTRIES)
    return bool(in_a_cloud) and not await site.has_pull_secret(package)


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
