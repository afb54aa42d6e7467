"""Checks that pool pods get through admission, and will go on doing so."""

import base64
import math
import time
from collections.abc import AsyncIterator

from cryptography import x509

from controller.certificates import issuing
from controller.kube import resources
from controller.kube.client import ApiError
from controller.records import Key
from shared import labels
from shared.wire import Json
from warmpool.commands.access import each
from warmpool.commands.doctor.site import Finding, Site, Unknown
from warmpool.commands.output import by_cause, count, span

# For a namespace without a pool. It meets the `restricted` level, and a quota's demand for limits.
_CONTAINER = {
    "image": "warmpool",
    "resources": {"limits": {"cpu": "100m", "memory": "128Mi"}},
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
}
_PROBE = {
    "metadata": {"labels": {labels.POOL: "doctor"}},
    "spec": {
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{"name": name, **_CONTAINER} for name in ("runtime", labels.FETCHER_CONTAINER)],
    },
}


async def dry_run(site: Site) -> AsyncIterator[Finding]:
    """Of each pool's own pod, so that the cluster's policies have their say too."""
    api, settings, only = site.reach.api, site.settings, site.reach.namespace
    pods: list[tuple[str, Json]] = []
    places = settings.pool_namespaces
    if settings.follows_tenants and site.status:  # all are watched then, but only these have pools
        places = tuple(map(settings.pool_namespace, site.status["controller"]["namespaces"]))
    for place in [settings.pool_namespace(only)] if only else places:
        pools = await site.objects(resources.DEPLOYMENTS, place, labels.POOL)
        found = [(pool["metadata"]["namespace"], pool["spec"]["template"]) for pool in pools]
        pods += found or [(place or api.namespace, _PROBE)]

    async def admit(item: tuple[str, Json]) -> tuple[str, Finding] | None:
        namespace, template = item
        environment = template["metadata"].get("annotations", {}).get(labels.ENVIRONMENT)
        place = f"in namespace {namespace}"
        what = f"of Environment {environment}" if environment else place
        pod = {**template, "metadata": template["metadata"] | {"name": "warmpool-doctor"}}
        try:
            admitted = await api.request(
                "POST", resources.PODS.path(namespace), pod, query={"dryRun": "All"}, timeout=35
            )
        except ApiError as error:
            if "cannot create resource" in str(error):
                return place, ("skipped", "was not tried: you may not create pods there")
            return what, ("warning" if "exceeded quota" in str(error) else "failed", f"is refused: {error}")
        if labels.STAMP not in admitted["metadata"].get("annotations", {}):
            return what, ("failed", "does not pass warmpool's webhook; see its MutatingWebhookConfiguration")
        return None

    for names, (result, cause) in by_cause(filter(None, await each(admit, pods))):
        yield result, f"a pod {names} {cause}"
    yield "otherwise", f"the webhook admitted {count(len(pods), 'pod')} in a dry run"


async def certificate(site: Site) -> AsyncIterator[Finding]:
    settings, now = site.settings, time.time()
    if not settings.webhook_secret:
        raise Unknown("the controller does not keep the webhook's certificate")
    secret = Key(settings.namespace, settings.webhook_secret)
    pem, key, trusted = [await site.reach.secret(secret, name) for name in ("tls.crt", "tls.key", "ca.crt")]
    trust = "its ca.crt"
    if name := settings.webhook_configuration:
        configuration = await site.reach.api.get(resources.WEBHOOK_CONFIGURATIONS.path("", name))
        hooks = configuration.get("webhooks", ())
        trusted = b"\n".join(base64.b64decode(hook["clientConfig"].get("caBundle", "")) for hook in hooks)
        trust = f"the caBundle of {name}"
    try:
        left = x509.load_pem_x509_certificate(pem).not_valid_after_utc.timestamp() - now
    except (ValueError, x509.InvalidVersion):
        yield "failed", f"Secret {secret} holds no readable tls.crt"
        return
    host = issuing.host_name(settings.webhook_service, settings.namespace)
    due = issuing.renewal_time(issuing.Material(pem, key, trusted), host, math.inf, now)
    what = f"the certificate in Secret {secret}"
    if left <= 0:
        yield "failed", f"{what} expired {span(-left)} ago"
    elif due == now:
        yield "failed", f"{what} is not valid for {host}, with its key, under {trust}"
    elif due < now:
        yield "warning", f"{what} expires in {span(left)}, and should have been renewed"
    else:
        yield "ok", f"{what} expires in {span(left)}"
