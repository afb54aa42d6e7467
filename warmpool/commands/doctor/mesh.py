"""Checks what Istio made of the installation. Without `--enable-istio` it finds nothing."""

import contextlib
from collections.abc import AsyncIterator

import orjson

from controller.kube.resources import SERVICES, Resource
from controller.records import Key, Pod
from shared import labels
from shared.errors import UserError
from shared.wire import Json
from warmpool.commands import access
from warmpool.commands.doctor import router
from warmpool.commands.doctor.site import CONTROLLERS, ROUTERS, Finding, Result, Site, Unknown, name_of
from warmpool.commands.routes import Forward

STATUS = "sidecar.istio.io/status"
ENVOY_ADMIN_PORT = 15000
PEER_AUTHENTICATIONS = Resource("security.istio.io/v1beta1", "peerauthentications")
RULES = {
    "VirtualService": Resource("networking.istio.io/v1beta1", "virtualservices"),
    "DestinationRule": Resource("networking.istio.io/v1beta1", "destinationrules"),
}


async def mesh(site: Site) -> AsyncIterator[Finding]:
    if not site.settings.enable_istio:
        return
    controllers = await _ready(site, CONTROLLERS, site.reach.home)
    routers = await _ready(site, ROUTERS, "")
    places = site.settings.pool_namespaces
    pool_pods = [pod for place in places for pod in await _ready(site, labels.POOL, place)]
    policies = await site.objects(PEER_AUTHENTICATIONS)
    strict = any(item.get("spec", {}).get("mtls", {}).get("mode") == "STRICT" for item in policies)
    plain_text: Result = "failed" if strict else "warning"

    for finding in filter(None, map(_as_asked, (*controllers, *pool_pods))):
        yield finding
    if any(map(_revision, pool_pods)) and not all(map(_revision, controllers)):
        yield plain_text, "pool pods have sidecars, and a controller has none; see istio.inject"
    if any(map(_revision, (*controllers, *pool_pods))):
        for pod in routers:
            if blind := await _blind_spot(site, pod):
                yield plain_text, f"the router in namespace {pod['metadata']['namespace']} {blind}"
    async for finding in _idle_rules(site):
        yield finding
    meshed = sum(bool(_revision(pod)) for pod in (*controllers, *routers, *pool_pods))
    yield "otherwise", f"{meshed} controllers, routers and pool pods have sidecars, and none is cut off"


async def _ready(site: Site, selector: str, namespace: str) -> list[Json]:
    return [raw for raw in await site.pods(selector, namespace) if Pod.parse(raw).ready]


def _revision(pod: Json) -> str:
    """Of the Istio that gave the pod its sidecar, if it has one."""
    with contextlib.suppress(KeyError, ValueError, AttributeError):
        return str(orjson.loads(pod["metadata"]["annotations"][STATUS]).get("revision", "default"))
    return ""


def _as_asked(pod: Json) -> Finding | None:
    """A namespace's labels beat a pod's."""
    tags, got = pod["metadata"].get("labels", {}), _revision(pod)
    asked, choice = tags.get("istio.io/rev", ""), tags.get("sidecar.istio.io/inject")
    pods = f"pods in namespace {pod['metadata']['namespace']}"
    cure = "see the namespace's labels istio-injection and istio.io/rev, which come first"
    if not got and (asked or choice == "true") and choice != "false":
        return "warning", f"{pods} ask for a sidecar and have none; {cure}"
    if got and asked not in ("", got):
        return "warning", f"{pods} ask for revision {asked} and have {got}; unless that is a tag, {cure}"
    return None


async def _blind_spot(site: Site, pod: Json) -> str:
    """A sidecar sends plain text to a Service that it does not know."""
    if not _revision(pod):
        return "has no sidecar, so it calls in plain text"
    wanted = [Key(site.reach.home, router.SERVICE)]
    for item in site.report["functions"]:  # of pods in use, whose Services are not new
        wanted += [Key(one["namespace"], one["address"].partition(".")[0]) for one in item["pods"]]
    envoy = Forward(site.reach.api, Pod.parse(pod).key, ENVOY_ADMIN_PORT)
    try:
        known = (await envoy.request("GET", "/clusters", None, {}, access.TIMEOUT)).body.decode()
    except UserError as error:
        raise Unknown(f"the router's sidecar could not be asked: {error}") from None
    hidden = {
        key.namespace
        for key in wanted
        if f"|{key.name}.{key.namespace}.svc." not in known and await site.reach.api.find(SERVICES.path(*key))
    }
    cure = "see its Sidecar's egress hosts, and istio.callerNamespaces"
    return f"does not see our Services in {', '.join(sorted(hidden))}; {cure}" if hidden else ""


async def _idle_rules(site: Site) -> AsyncIterator[Finding]:
    """Routers are given a pod's own Service, so rules for a Function's Service pass them by."""
    names = {labels.istio_service(item["name"], item["namespace"]) for item in site.report["functions"]}
    for kind, resource in RULES.items():
        for rule in await site.objects(resource):
            spec, what = rule.get("spec", {}), f"{kind} {name_of(rule['metadata'])}"
            hosts = spec.get("hosts") or [spec.get("host", "")]
            for name in sorted(names & {host.partition(".")[0] for host in hosts}):
                yield "warning", f"{what} applies to direct calls of {name}, not to the router's"
