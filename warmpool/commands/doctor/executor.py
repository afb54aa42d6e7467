"""Checks the settings of Fission's own executor that bear on the functions that we serve."""

from collections.abc import AsyncIterator

from controller.kube import resources
from warmpool.commands.doctor.site import Finding, Site

EXECUTORS = {"labelSelector": "svc=executor"}


async def provisioner(site: Site) -> AsyncIterator[Finding]:
    """It must be off. It would go on working for the functions that we serve."""
    found = await _values(site, "EXECUTOR_PROVISIONED_CONCURRENCY_ENABLED")
    namespaces = {namespace for namespace, value in found if value.lower() in ("1", "t", "true")}
    for namespace in sorted(namespaces):
        harm = "it takes calls back from warmpool, and both write each Function's status"
        cure = "set executor.provisionedConcurrency.enabled=false in Fission's chart"
        yield "failed", f"Fission's provisioner runs in namespace {namespace}: {harm}; {cure}"
    if not namespaces:
        yield "ok", "no provisioner of Fission's runs"


async def settings(site: Site) -> AsyncIterator[Finding]:
    """Compares the state URL and tenancy mode of Fission's executor with ours, if it sets either."""
    urls = await _values(site, "STATESVC_URL")
    modes = [item for item in await _values(site, "FISSION_TENANCY_MODE") if item[1] != "static"]
    if not (urls or modes):
        return
    ours, findings = site.report["controller"], list[Finding]()
    our_url = ours.get("stateUrl", "")  # the first release reports neither setting
    for namespace, url in urls:
        has = f"Fission's executor in namespace {namespace} has STATESVC_URL={url}"
        cure = f"set fission.stateUrl={url}"
        if not our_url:
            findings.append(("failed", f"{has}, and functions in our pods cannot reach their state; {cure}"))
        elif our_url.rstrip("/") != url.rstrip("/"):
            findings.append(
                ("warning", f"{has}, and ours is {our_url}; unless both name one service, {cure}")
            )
    for namespace, mode in modes:
        if ours.get("tenancy", "static") == "static" and not ours["allNamespaces"]:
            has = f"Fission's executor in namespace {namespace} has FISSION_TENANCY_MODE={mode}"
            findings.append(("warning", f"{has}, and warmpool serves no tenant; set tenancy.mode={mode}"))
    for finding in findings:
        yield finding
    if not findings:
        yield "ok", "warmpool has the state service and the tenants of Fission's executor"


async def _values(site: Site, name: str) -> list[tuple[str, str]]:
    """Each value that an executor has for that variable, with its namespace."""
    found = {
        (pod["metadata"]["namespace"], variable["value"])
        for pod in await site.reach.api.items(resources.PODS.path(), EXECUTORS)
        if "deletionTimestamp" not in pod["metadata"]
        for container in pod["spec"]["containers"]
        for variable in container.get("env", ())
        if variable["name"] == name and variable.get("value")
    }
    return sorted(found)
