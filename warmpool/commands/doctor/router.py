"""Checks that callers get in: that signing works, and that Fission's routers call us with the right key."""

from collections.abc import AsyncIterator
from itertools import pairwise

from yarl import URL

from controller.records import Key
from shared.errors import UserError
from shared.wire import Json
from warmpool.commands.access import KEY_VARIABLE
from warmpool.commands.doctor.site import ROUTERS, Finding, Site, Unknown
from warmpool.commands.output import listed

FLAG = "--executorUrl"
SERVICE = "warmpool"  # the chart's


async def _accepted(site: Site, master: bytes) -> bool:
    """By a tap of no addresses, which does nothing."""
    reply = await site.reach.request("POST", "/v2/tapServices", [], master)
    if reply.status not in (200, 401):
        raise UserError(f"the controller answers a tap with: {reply.cause}")
    return reply.status == 200


async def signing(site: Site) -> AsyncIterator[Finding]:
    if not site.report["controller"]["signing"]:
        yield "warning", "signing is off: whatever reaches the controller can start functions"
        return
    if await _accepted(site, b""):
        raise UserError("signing is on, yet an unsigned call was accepted")
    try:
        master, source = await site.reach.signing_key(site.report)
    except UserError as error:
        raise Unknown(f"unsigned calls are refused, and no signed one was tried: {error}") from None
    if await _accepted(site, master):
        yield "ok", f"unsigned calls are refused, and the key from {source} is accepted"
    else:
        yield "failed", f"the controller refuses the key from {source}, or this machine's clock is wrong"


async def routers(site: Site) -> AsyncIterator[Finding]:
    """Looks at pods, which covers a DaemonSet too, and a rollout that is stuck."""
    pods = await site.pods(ROUTERS)
    calling = _calling(pods)
    for namespace, container in calling:
        yield await _router(site, namespace, container)
    if pods and not calling:
        yield "warning", f"no router's pod has the flag {FLAG}, so it is unknown which executor it calls"
    elif not pods and site.report["controller"]["forwardUrl"]:
        yield "warning", f"fission.forwardUrl is set, yet no pod has the label {ROUTERS}"
    yield "otherwise", "there is no Fission router; warmpool runs on its own"


async def all_call_us(site: Site) -> bool:
    pods = await site.pods(ROUTERS)
    ours = (_is_ours(_executor_url(container), namespace, site) for namespace, container in _calling(pods))
    return bool(pods) and all(ours)


def _calling(pods: list[Json]) -> list[tuple[str, Json]]:
    """The containers that name an executor, each with its namespace."""
    containers = [(pod["metadata"]["namespace"], item) for pod in pods for item in pod["spec"]["containers"]]
    return [(namespace, container) for namespace, container in containers if _executor_url(container)]


async def namespaces(site: Site) -> AsyncIterator[Finding]:
    """With tenancy, routers follow the FissionTenants, as we do."""
    settings = list(map(_variables, await site.pods(ROUTERS)))
    if not settings or any(item.get("FISSION_TENANCY_MODE", "") not in ("", "static") for item in settings):
        return
    routed = {namespace for item in settings for namespace in _routed_namespaces(item)}
    if unrouted := sorted({function["namespace"] for function in site.report["functions"]} - routed):
        cure = "add it to additionalFissionNamespaces in Fission's chart"
        yield "warning", f"no router serves namespace {listed(unrouted)}, so its routes answer 404; {cure}"
    yield "otherwise", "a router serves each namespace that has functions"


def _variables(pod: Json) -> dict[str, str]:
    containers = pod["spec"]["containers"]
    return {item["name"]: item.get("value", "") for each in containers for item in each.get("env", ())}


def _routed_namespaces(variables: dict[str, str]) -> set[str]:
    more = variables.get("FISSION_RESOURCE_NAMESPACES", "").split(",")
    return set(filter(None, [variables.get("FISSION_DEFAULT_NAMESPACE"), *more])) or {"default"}


def _executor_url(container: Json) -> str:
    line = *container.get("command", ()), *container.get("args", ())
    words = [part for word in line for part in word.split("=", 1)]
    return next((value for flag, value in pairwise(words) if flag == FLAG), "")


def _is_ours(url: str, namespace: str, site: Site) -> bool:
    try:
        service, home, *_ = *(URL(url).host or "").split("."), namespace
    except ValueError:
        return False
    return (service, home) == (SERVICE, site.reach.home) or url.rstrip("/") == site.reach.url.rstrip("/")


async def _router(site: Site, namespace: str, container: Json) -> Finding:
    if not site.reach.home:
        raise Unknown("warmpool's namespace is unknown")
    router, url = f"the router in namespace {namespace}", _executor_url(container)
    if not _is_ours(url, namespace, site):
        return "failed", f"{router} calls {url}; set its {FLAG} to http://{SERVICE}.{site.reach.home}"
    if not site.report["controller"]["signing"]:
        return "ok", f"{router} calls {url}"
    variable: Json = next((item for item in container.get("env", ()) if item["name"] == KEY_VARIABLE), {})
    if source := variable.get("valueFrom", {}).get("secretKeyRef"):
        master = await site.reach.secret(secret := Key(namespace, source["name"]), source["key"])
        cure = f"set signing.existingSecret={secret.name} and signing.existingSecretNamespace={namespace}"
    else:
        master, cure = variable.get("value", "").encode(), "give both the same one"
    if not master:
        return "failed", f"{router} does not sign its calls; have it sign, or set signing.enabled=false"
    if not await _accepted(site, master):
        return "failed", f"{router} signs with a key that the controller refuses; {cure}"
    return "ok", f"{router} calls {url}, with a key that is accepted"
