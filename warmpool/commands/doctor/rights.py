"""Asks the API server whether the controller's ServiceAccount has the RBAC permissions that it needs."""

from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from controller.kube import resources
from controller.kube.resources import Resource
from controller.settings import Settings
from shared.labels import FETCHER_ACCOUNT, FISSION_FETCHER_ACCOUNT, KEYS_SECRET, MAILBOX, POOL_POLICY
from warmpool.commands.access import each
from warmpool.commands.doctor.site import Finding, Site, Unknown

REVIEWS = Resource("authorization.k8s.io/v1", "subjectaccessreviews")
RESIZE = Resource("v1", "pods/resize")
RBAC = resources.ROLES, resources.ROLE_BINDINGS
READ = "get list watch"


class Right(NamedTuple):
    verb: str
    kind: Resource
    namespace: str  # empty for all of them
    name: str


def _rights(verbs: str, kind: Resource, namespace: str, name: str = "") -> list[Right]:
    return [Right(verb, kind, namespace, name) for verb in verbs.split()]


def needed(settings: Settings) -> Iterator[Right]:
    """Less those that the controller can do without: a Function's status, and the metrics API."""
    home, makes_account = settings.namespace, not settings.fetcher_service_account
    for place in settings.watched:
        for kind in (resources.ENVIRONMENTS, resources.FUNCTIONS, resources.PACKAGES, resources.CONFIG_MAPS):
            yield from _rights(READ, kind, place)
        for kind in (resources.FUNCTION_VERSIONS, resources.FUNCTION_ALIASES):
            yield from _rights(READ, kind, place)
        yield from _rights("patch", resources.CONFIG_MAPS, place, MAILBOX)
        if settings.load_before_timers:
            yield from _rights("list watch", resources.TIME_TRIGGERS, place)
    for place in dict.fromkeys((*settings.watched, *settings.pool_namespaces)):
        yield from _rights(READ, resources.SECRETS, place)
        yield from _rights("create patch", resources.EVENTS, place)
        if makes_account:
            yield from _rights("get", resources.SERVICE_ACCOUNTS, place, FISSION_FETCHER_ACCOUNT)
            for kind in RBAC:
                yield from _rights("create", kind, place)
                yield from _rights("get patch", kind, place, FETCHER_ACCOUNT)
    for place in settings.pool_namespaces:
        yield from _rights("list watch", resources.EVENTS, place)
        yield from _rights(f"{READ} patch delete", resources.PODS, place)
        for kind in (resources.DEPLOYMENTS, resources.SERVICES):
            yield from _rights(f"{READ} create patch delete", kind, place)
        yield from _rights("list patch delete", resources.REPLICA_SETS, place)
        yield from _rights("get", resources.NAMESPACES, place)
        yield from _rights("list watch delete", resources.NETWORK_POLICIES, place, POOL_POLICY)
        if settings.pool_ingress:
            yield from _rights("create", resources.NETWORK_POLICIES, place)
            yield from _rights("update", resources.NETWORK_POLICIES, place, POOL_POLICY)
        if settings.function_resources:
            yield from _rights("patch", RESIZE, place)
        yield from _rights("delete", resources.DISRUPTION_BUDGETS, place)
        if makes_account:
            yield from _rights("get create", resources.SERVICE_ACCOUNTS, place)
        if settings.auth_secret_name or settings.auth_secret:
            yield from _rights("create", resources.SECRETS, place)
            yield from _rights("patch", resources.SECRETS, place, KEYS_SECRET)

    if settings.follows_tenants:
        yield from _rights("list watch", resources.TENANTS, "")
        for kind in (resources.SERVICE_ACCOUNTS, *RBAC) if makes_account else ():
            yield from _rights("delete", kind, "", FETCHER_ACCOUNT)
        yield from _rights("delete", resources.SECRETS, "", KEYS_SECRET)

    yield from _rights("create", resources.LEASES, home)
    yield from _rights(f"{READ} update", resources.LEASES, home, settings.lease_name)
    if settings.watch_nodes:
        yield from _rights("list watch", resources.NODES, "")
    if name := settings.auth_secret_name:
        yield from _rights("list watch", resources.SECRETS, settings.auth_secret_namespace or home, name)
    issues = settings.webhook_secret and settings.issue_certificate
    if name := settings.webhook_secret:
        yield from _rights("list watch patch" if issues else "list watch", resources.SECRETS, home, name)
    if issues or settings.generate_auth_secret:
        yield from _rights("create", resources.SECRETS, home)
    if name := settings.webhook_configuration:
        for kind in (resources.WEBHOOK_CONFIGURATIONS, resources.EVICTION_CONFIGURATIONS):
            yield from _rights("list watch patch", kind, "", name)
        yield from _rights("list watch", resources.PODS, home)
        yield from _rights("patch", Resource("v1", "pods/status"), home)


async def permissions(site: Site) -> AsyncIterator[Finding]:
    if site.deployment is None:
        raise Unknown("the controller's ServiceAccount is unknown, since the chart's Deployment is not found")
    home, account = site.reach.home, site.deployment["spec"]["template"]["spec"].get("serviceAccountName")
    subject = {
        "user": f"system:serviceaccount:{home}:{account or 'default'}",
        "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{home}"],
    }

    async def allowed(right: Right) -> bool:
        asked = {
            "verb": right.verb,
            "group": right.kind.api_version.rpartition("/")[0],
            "resource": right.kind.plural.partition("/")[0],
            "subresource": right.kind.plural.partition("/")[2],
            "namespace": right.namespace,
            "name": right.name,
        }
        review = {"spec": subject | {"resourceAttributes": asked}}
        return bool((await site.reach.api.create(REVIEWS.path(), review))["status"]["allowed"])

    rights = list(dict.fromkeys(needed(site.settings)))
    lacking: dict[str, dict[str, list[str]]] = {}  # verbs, by place and by object
    for right, granted in zip(rights, await each(allowed, rights), strict=True):
        if not granted:
            what = f"{right.kind.plural}/{right.name}".rstrip("/")
            lacking.setdefault(right.namespace, {}).setdefault(what, []).append(right.verb)
    for place, objects in lacking.items():
        where = f"in namespace {place}" if place else "cluster-wide"
        listed = "; ".join(f"{', '.join(verbs)} {what}" for what, verbs in objects.items())
        yield "failed", f"{where}, {subject['user']} may not {listed}"
    yield "otherwise", f"{subject['user']} has the {len(rights)} RBAC permissions that it needs"
