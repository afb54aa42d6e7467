"""Warns of what goes wrong quietly beside Fission: namespaces, idle pools and pulls."""

from collections import Counter
from collections.abc import AsyncIterator

from controller.kube.resources import PACKAGES, SERVICE_ACCOUNTS
from shared import labels
from shared.wire import Json
from warmpool.commands.doctor.site import ROUTERS, Finding, Site, name_of, pull_is_denied
from warmpool.commands.output import count, listed

FISSIONS_IDLE_PODS = f"{labels.EXECUTOR_TYPE}={labels.POOLMGR},managed=true,!{labels.POOL}"
# Those whose nodes usually have an identity of their own to pull with
CLOUD_REGISTRIES = (".amazonaws.com", "gcr.io", ".pkg.dev", ".azurecr.io")


async def namespaces(site: Site) -> AsyncIterator[Finding]:
    """With tenancy, routers follow the FissionTenants, as we do."""
    routers = list(map(_variables, await site.pods(ROUTERS)))
    if not routers or any(router.get("FISSION_TENANCY_MODE", "") not in ("", "static") for router in routers):
        return
    routed = set[str]().union(*map(_routed_namespaces, routers))
    if unrouted := sorted({function["namespace"] for function in site.report["functions"]} - routed):
        cure = "add it to additionalFissionNamespaces in Fission's chart"
        yield "warning", f"no router serves namespace {listed(unrouted)}, so its routes answer 404; {cure}"
    yield "otherwise", "a router serves each namespace that has functions"


def _variables(pod: Json) -> dict[str, str]:
    containers = pod["spec"]["containers"]
    return {item["name"]: item.get("value", "") for each in containers for item in each.get("env", ())}


def _routed_namespaces(router: dict[str, str]) -> set[str]:
    names = [
        router.get("FISSION_DEFAULT_NAMESPACE"),
        *router.get("FISSION_RESOURCE_NAMESPACES", "").split(","),
    ]
    return set(filter(None, names)) or {"default"}


async def unneeded(site: Site) -> AsyncIterator[Finding]:
    """Fission's executor fills its pools again whenever it restarts."""
    ours = {name_of(pool) for pool in site.report["pools"]}
    for function in site.report["functions"]:
        if function["executorType"] == labels.POOLMGR and (
            pull_is_denied(function) or not function["served"]
        ):
            ours.discard(function["environment"])
    tags = (pod["metadata"]["labels"] for pod in await site.pods(FISSIONS_IDLE_PODS))
    idle = Counter(
        f"{tag.get(labels.ENVIRONMENT_NAMESPACE)}/{tag.get(labels.ENVIRONMENT_NAME)}" for tag in tags
    )
    if pools := sorted(ours & idle.keys()):
        pods = count(sum(idle[name] for name in pools), "idle pod")
        cure = "empty those pools, as in the last step of the migration"
        yield (
            "warning",
            f"Fission keeps {pods} for Environment {listed(pools)}, which warmpool serves; {cure}",
        )


async def pulls(site: Site) -> AsyncIterator[Finding]:
    """Fission has the kubelet pull a package's image, and our fetcher does not have its node's identity."""
    lacking = []
    for raw in await site.served(PACKAGES):
        oci = raw["spec"].get("deployment", {}).get("oci") or {}
        if oci.get("image", "").partition("/")[0].endswith(CLOUD_REGISTRIES):
            account = SERVICE_ACCOUNTS.path(raw["metadata"]["namespace"], labels.FISSION_FETCHER_ACCOUNT)
            if "imagePullSecrets" not in oci | (await site.reach.api.find(account) or {}):
                lacking.append(name_of(raw["metadata"]))
    if lacking:
        harm = "unless its image is public, only Fission's executor can run it"
        yield "warning", f"Package {listed(lacking)} is in a cloud's registry, and has no pull Secret: {harm}"
