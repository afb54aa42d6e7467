"""A real Prometheus scrapes what the ServiceMonitor selects, and runs every query of the chart."""

import contextlib
import json
import math
import re

import aiohttp
import pytest
import yaml

from hack.node.cluster import CHART
from hack.process import Process, free_port
from hack.router import Refused, Router
from hack.waiting import eventually
from shared import labels
from tests.e2e.release import HOME, WHO
from tests.e2e.traffic import repeating

RULES = CHART / "files/alerts.yaml"
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())


async def targets(release):
    """With the labels that the Prometheus operator would give them."""
    monitor = yaml.safe_load(
        await release.run(
            "helm template --set=monitoring.serviceMonitor.enabled=true"
            " --show-only=templates/monitoring/service-monitor.yaml",
            CHART,
        )
    )["spec"]
    (endpoint,) = monitor["endpoints"]
    slices = await release.api.list("EndpointSlice", HOME, labels=monitor["selector"]["matchLabels"])
    return [
        {
            "targets": [f"{item['addresses'][0]}:{port['port']}"],
            "labels": {"namespace": HOME, "pod": item["targetRef"]["name"]},
        }
        for group in slices
        for port in group["ports"]
        if port["name"] == endpoint["port"]
        for item in group["endpoints"]
    ]


@pytest.fixture
async def prometheus(release, space, tmp_path):
    """Gives a function that calls its API."""
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "warmpool", "static_configs": await targets(release)}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    process = await Process.start(
        [*command, f"--web.listen-address={address}"], tmp_path / "prometheus.log", cwd=tmp_path
    )

    async def ask(route, **query):
        async with aiohttp.request("GET", f"http://{address}/api/v1/{route}", params=query) as response:
            assert response.status == 200, await response.text()
            return (await response.json())["data"]

    async def started():
        with contextlib.suppress(aiohttp.ClientError):
            return await ask("rules")

    try:
        await process.until(started)
        yield ask
    finally:
        await process.stop()


async def test_every_query_of_the_dashboard_and_the_alerts_finds_data(release, space, prometheus):
    await space.environment(terminationGracePeriod=1)
    steady = await space.function("steady", code=WHO)
    once = await space.function("once", code=WHO, onceOnly=True)
    broken = await space.function("broken", code="raise ValueError")
    crashing = await space.function("crashing", code="import os; os._exit(1)")
    for function in (broken, crashing):
        with pytest.raises(Refused):
            await Router.get(release.router, function)
    await release.router.answer(undone := await space.function("undone", code=WHO))
    safe = {"annotations": {labels.ROLLOUT: "safe"}}
    await space.patch(
        "Function", undone, {"metadata": safe, "spec": {"package": {"functionName": "no.such"}}}
    )

    async def values(query):
        query = query.replace("$namespace", HOME).replace("$__rate_interval", "1m")
        found = [float(item["value"][1]) for item in (await prometheus("query", query=query))["result"]]
        return [value for value in found if not math.isnan(value)]

    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    queries += re.findall(r"\b(?:warmpool|fission)_\w+", RULES.read_text())

    async def all_have_data():
        assert await values("sum(up)") == [4]
        assert [query for query in queries if not await values(query)] == []
        return True

    async with (
        repeating(lambda: release.router.answer(steady), pause=0.5),
        repeating(lambda: release.router.answer(once), pause=3),
    ):
        await eventually(all_have_data, 120, interval=2)

    assert await values("sum(warmpool_leader)") == [1]
    (variable,) = [item for item in DASHBOARD["templating"]["list"] if item["type"] == "query"]
    series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
    assert await prometheus(f"label/{label}/values", **{"match[]": series}) == [HOME]

    async def quiet():
        (group,) = (await prometheus("rules"))["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        pending = {rule["name"] for rule in group["rules"] if rule["state"] != "inactive"}
        assert pending - {"WarmpoolColdStartsFailing", "WarmpoolFunctionCrashing"} == {"WarmpoolRolledBack"}
        return True

    await eventually(quiet, interval=1)
