"""Checks that the NetworkPolicies are there, and shut out nobody who must get in."""

from collections.abc import AsyncIterator

from controller.kube.resources import NAMESPACES, NETWORK_POLICIES
from shared import labels
from shared.wire import Json
from warmpool.commands.doctor.site import ROUTERS, Finding, Site, Unknown, name_of
from warmpool.commands.output import count, listed

PROMETHEUS = "app.kubernetes.io/name in (prometheus,prometheus-agent,vmagent)"
TERMS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


async def policies(site: Site) -> AsyncIterator[Finding]:
    """No API tells whether the network plugin enforces them."""
    if site.deployment is None:
        raise Unknown("the policies' rules are unknown, since the chart's Deployment is not found")
    api, settings = site.reach.api, site.settings
    if not settings.pool_ingress:
        yield "warning", "any pod can call and reload any function's pod; set networkPolicy.enabled=true"
        return
    callers = _peers(settings.pool_ingress, labels.RUNTIME_PORT)
    if routers := await _shut_out(site, ROUTERS, callers):
        yield "failed", f"networkPolicy.callers shuts out the router {routers}"
    elif not await _admitted(site, "", callers):
        yield "warning", "no pod matches networkPolicy.callers, so only `warmpool invoke` can call a function"
    if own := await api.find(NETWORK_POLICIES.path(site.reach.home, "warmpool-controller")):
        scrapers = _peers(own["spec"].get("ingress", ()), settings.metrics_port)
        if pods := await _shut_out(site, PROMETHEUS, scrapers):
            yield "warning", f"networkPolicy.scrapers keeps {pods} from the controller's metrics"
    places = sorted({settings.pool_namespace(pool["namespace"]) for pool in site.report["pools"]})
    for place in places:
        if not await api.find(NETWORK_POLICIES.path(place, labels.POOL_POLICY)):
            yield "failed", f"namespace {place} lacks the policy {labels.POOL_POLICY}, so its pods are open"
    yield "otherwise", f"callers get in, and the pools have their policy in {count(len(places), 'namespace')}"


def _peers(rules: tuple[Json, ...], port: int) -> list[Json]:
    """Of the rules for that port alone."""
    return [peer for rule in rules if [at["port"] for at in rule["ports"]] == [port] for peer in rule["from"]]


async def _shut_out(site: Site, among: str, peers: list[Json]) -> str:
    admitted = await _admitted(site, among, peers)
    return listed(sorted({name_of(pod["metadata"]) for pod in await site.pods(among)} - admitted))


async def _admitted(site: Site, among: str, peers: list[Json]) -> set[str]:
    """The pods with the labels `among` that a peer selects. The API server does the matching."""
    found = set()
    for peer in peers:
        if "ipBlock" in peer:
            raise Unknown("it is unknown which pods an ipBlock admits")
        for place in await site.objects(NAMESPACES, "", _selector(peer.get("namespaceSelector", {}))):
            pods = await site.pods(_selector(peer.get("podSelector", {}), among), place["metadata"]["name"])
            found |= {name_of(pod["metadata"]) for pod in pods}
    return found


def _selector(selector: Json, more: str = "") -> str:
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for term in selector.get("matchExpressions", ()):
        terms.append(TERMS[term["operator"]].format(term["key"], ",".join(term.get("values", ()))))
    return ",".join(filter(None, (*terms, more)))
