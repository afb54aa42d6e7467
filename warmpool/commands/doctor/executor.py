"""Checks the settings of Fission's own executor that bear on the functions that we serve."""

from collections.abc import AsyncIterator

from warmpool.commands.doctor.site import Finding, Site


async def provisioner(site: Site) -> AsyncIterator[Finding]:
    """It must be off. It would go on working for the functions that we serve."""
    for namespace, value in await _values(site, "EXECUTOR_PROVISIONED_CONCURRENCY_ENABLED"):
        if value.lower() in ("1", "t", "true"):
            harm = "it takes calls back from warmpool, and both write each Function's status"
            cure = "set executor.provisionedConcurrency.enabled=false in Fission's chart"
            yield "failed", f"Fission's provisioner runs in namespace {namespace}: {harm}; {cure}"
    yield "otherwise", "no provisioner of Fission's runs"


async def settings(site: Site) -> AsyncIterator[Finding]:
    """Compares the state URL and tenancy mode of Fission's executor with ours, if it sets either."""
    urls = await _values(site, "STATESVC_URL")
    modes = [item for item in await _values(site, "FISSION_TENANCY_MODE") if item[1] != "static"]
    if not (urls or modes):
        return
    ours = site.report["controller"]
    for namespace, url in urls:
        has = f"Fission's executor in namespace {namespace} has STATESVC_URL={url}"
        cure = f"set fission.stateUrl={url}"
        if not ours["stateUrl"]:
            yield "failed", f"{has}, and functions in our pods cannot reach their state; {cure}"
        elif ours["stateUrl"].rstrip("/") != url.rstrip("/"):
            yield "warning", f"{has}, and ours is {ours['stateUrl']}; unless both name one service, {cure}"
    for namespace, mode in modes:
        if ours["tenancy"] == "static" and not ours["allNamespaces"]:
            has = f"Fission's executor in namespace {namespace} has FISSION_TENANCY_MODE={mode}"
            yield "warning", f"{has}, and warmpool serves no tenant; set tenancy.mode={mode}"
    yield "otherwise", "warmpool has the state service and the tenants of Fission's executor"


async def _values(site: Site, name: str) -> list[tuple[str, str]]:
    """Each value that an executor has for that variable, with its namespace."""
    return sorted(
        (pod["metadata"]["namespace"], variable["value"])
        for pod in await site.pods("svc=executor")
        for container in pod["spec"]["containers"]
        for variable in container.get("env", ())
        if variable["name"] == name and variable.get("value")
    )
