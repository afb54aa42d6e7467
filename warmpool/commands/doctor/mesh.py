"""Checks what Istio made of the installation. Without `--enable-istio` it finds nothing."""

import contextlib
from collections.abc import AsyncIterator

import orjson

from controller.kube.resources import PODS, SERVICES, Resource
from controller.records import Key, Pod
from shared import labels
from shared.errors import UserError
from shared.wire import Json
from warmpool.commands import access
from warmpool.commands.doctor import router
from warmpool.commands.doctor.site import CONTROLLERS, Finding, Result, Site, Unknown
from warmpool.commands.routes import Forward

STATUS = "sidecar.istio.io/status"
ENVOY_ADMIN_PORT = 15000
PEER_AUTHENTICATIONS = Resource("security.istio.io/v1beta1", "peerauthentications")
RULES = {
    "VirtualService": Resource("networking.istio.io/v1beta1", "virtualservices"),
    "DestinationRule": Resource("networking.istio.io/v1beta1", "destinationrules"),
}


async def mesh(site: Site) -> AsyncIterator[Finding]:
    if not (site.status and site.status["controller"]["istio"]):
        return
    controllers = await _pods(site, site.reach.home, CONTROLLERS)
    routers = await _pods(site, "", router.ROUTERS)
    pool_pods = [
        pod
        for namespace in site.settings.pool_namespaces
        for pod in await _pods(site, namespace, {"labelSelector": labels.POOL})
    ]
    policies = await _objects(site, PEER_AUTHENTICATIONS)
    strict = any(item.get("spec", {}).get("mtls", {}).get("mode") == "STRICT" for item in policies)
    plain_text: Result = "failed" if strict else "warning"

    findings = [item for pod in (*controllers, *pool_pods) if (item := _as_asked(pod))]
    if any(map(_revision, pool_pods)) and not all(map(_revision, controllers)):
        findings.append((plain_text, "pool pods have sidecars, and a controller has none; see istio.inject"))
    if any(map(_revision, (*controllers, *pool_pods))):
        for pod in routers:
            if blind := await _blind_spot(site, pod):
                place = pod["metadata"]["namespace"]
                findings.append((plain_text, f"the router in namespace {place} {blind}"))
    findings += await _idle_rules(site)
    for finding in dict.fromkeys(findings):
        yield finding
    if not findings:
        meshed = sum(bool(_revision(pod)) for pod in (*controllers, *routers, *pool_pods))
        yield "ok", f"{meshed} of the controllers, routers and pool pods have sidecars, and none is cut off"


async def _pods(site: Site, namespace: str, query: dict[str, str]) -> list[Json]:
    found = await site.reach.api.items(PODS.path(namespace), query)
    return [raw for raw in found if (pod := Pod.parse(raw)).ready and not pod.terminating]


async def _objects(site: Site, resource: Resource) -> list[Json]:
    """Empty where Istio's CRDs are missing."""
    return list((await site.reach.api.find(resource.path()) or {}).get("items", ()))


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
    envoy = Forward(
        site.reach.api, Key(pod["metadata"]["namespace"], pod["metadata"]["name"]), ENVOY_ADMIN_PORT
    )
    try:
        known = (await envoy.request("GET", "/clusters", None, {}, access.TIMEOUT)).body.decode()
    except UserError as error:
        raise Unknown(f"the router's sidecar could not be asked: {error}") from None
    hidden = {
        key.namespace
        for key in wanted
        if f"|{key.name}.{key.namespace}.svc." not in known and await site.reach.api.find(SERVICES.path(*key))
    }
    if not hidden:
        return ""
    places = ", ".join(sorted(hidden))
    return (
        f"does not see our Services in {places}; see its Sidecar's egress hosts, and istio.callerNamespaces"
    )


async def _idle_rules(site: Site) -> list[Finding]:
    """Routers are given a pod's own Service, so rules for a Function's Service pass them by."""
    names = {labels.istio_service(item["name"], item["namespace"]) for item in site.report["functions"]}
    findings: list[Finding] = []
    for kind, resource in RULES.items():
        for rule in await _objects(site, resource):
            spec, metadata = rule.get("spec", {}), rule["metadata"]
            hosts = spec.get("hosts") or [spec.get("host", "")]
            for name in sorted(names & {host.partition(".")[0] for host in hosts}):
                what = f"{kind} {metadata['namespace']}/{metadata['name']}"
                findings.append(("warning", f"{what} applies to direct calls of {name}, not to the router's"))
    return findings
