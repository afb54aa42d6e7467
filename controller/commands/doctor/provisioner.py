"""Checks that Fission's own provisioner is off. It would go on working for the functions that we serve."""

from collections.abc import AsyncIterator

from controller.commands.doctor.site import Finding, Site
from controller.kube import resources

EXECUTORS = {"labelSelector": "svc=executor"}
SWITCH = "EXECUTOR_PROVISIONED_CONCURRENCY_ENABLED"


async def fissions(site: Site) -> AsyncIterator[Finding]:
    namespaces = {
        pod["metadata"]["namespace"]
        for pod in await site.reach.api.items(resources.PODS.path(), EXECUTORS)
        for container in pod["spec"]["containers"]
        for variable in container.get("env", ())
        if variable["name"] == SWITCH and variable.get("value", "").lower() in ("1", "t", "true")
        if "deletionTimestamp" not in pod["metadata"]
    }
    for namespace in sorted(namespaces):
        harm = "it takes calls back from warmpool, and both write each Function's status"
        cure = "set executor.provisionedConcurrency.enabled=false in Fission's chart"
        yield "failed", f"Fission's provisioner runs in namespace {namespace}: {harm}; {cure}"
    if not namespaces:
        yield "ok", "no provisioner of Fission's runs"
