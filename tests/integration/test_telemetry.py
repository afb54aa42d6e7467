"""Metrics and Events follow what happens, and nothing that the controller shows holds a secret."""

import asyncio
import base64
import functools
import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hack import ROOT
from hack.process import free_port
from hack.router import Refused, Router
from hack.waiting import consistently, eventually
from shared import signing


async def scrape(router):
    """A function that adds up the samples with a name and labels. None if there are none."""
    text = (await router.read("/metrics")).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def value(name, **labels):
        found = [
            item.value for item in samples if item.name == name and labels.items() <= item.labels.items()
        ]
        return sum(found) if found else None

    value.text = text
    return value


async def reaches(router, wanted, name, **labels):
    async def there():
        assert (await scrape(router))(name, **labels) == wanted
        return True

    await eventually(there, what=f"{name} {labels}")


async def test_metrics_follow_a_function_from_its_first_call_to_its_deletion(space):
    controller = await space.controller("--reaper-interval=100ms", proxy=True)
    await space.environment(poolsize=2)
    fn = await space.function("counted", idletimeout=1)
    own = {"function_name": "counted", "function_namespace": space.name}
    pool = {"environment_name": "python", "environment_namespace": space.name}
    route = {"path": "/v2/getServiceForFunction", "method": "POST"}
    await reaches(controller, 2, "warmpool_pool_ready_pods", **pool)
    assert "counted" not in (await scrape(controller)).text

    space.node.on_load(fn, status=503, times=1)  # a pod's fault, so another is tried
    addresses = [await controller.get(fn), await controller.get(fn)]
    await reaches(controller, 2, "fission_function_cold_starts_total", **own)
    value = await scrape(controller)
    assert value("fission_function_cold_start_errors_total", **own) == 1
    assert value("warmpool_function_pods", **own) == value("warmpool_function_leases", **own) == 2
    assert value("warmpool_pods_retired_total", reason="load-failed") == 1
    for phase in ("wait", "load"):
        assert value("warmpool_cold_start_seconds_count", phase=phase) == 2
    assert value("http_requests_total", code="200", **route) == 2
    assert value("http_requests_duration_seconds_count", **route) == 2
    assert value("http_requests_duration_seconds_sum", **route) > 0
    assert value("http_requests_in_flight", **route) == 0
    assert (value("warmpool_leader"), value("warmpool_pool_wanted_pods", **pool)) == (1, 2)
    assert value("warmpool_pool_refill_seconds", **pool) > 0 and value("process_resident_memory_bytes") > 0

    for address in addresses:
        await controller.untap(fn, address)
    await reaches(controller, 2, "warmpool_pods_retired_total", reason="idle")
    value = await scrape(controller)
    assert value("warmpool_function_pods", **own) == value("warmpool_function_leases", **own) == 0
    assert value("fission_function_running_seconds_count", **own) == 2
    assert value("fission_function_running_seconds_sum", **own) >= 2

    manual = (ROOT / "docs/operations.md").read_text()
    names = re.findall(r"(?m)^# TYPE (?!process_)(\w+)", value.text)
    assert [name for name in names if f"`{name}`" not in manual] == []

    await controller.get(fn)  # it is deleted with a pod and a lease
    await space.delete("Function", fn)
    await reaches(controller, None, "fission_function_cold_starts_total", **own)
    with pytest.raises(Refused):
        await controller.get(fn)
    await reaches(controller, 1, "warmpool_pods_retired_total", reason="function-removed")
    assert "counted" not in (await scrape(controller)).text
    await space.delete("Environment", "python")
    await reaches(controller, None, "warmpool_pool_ready_pods", **pool)

    assert (await scrape(controller))("warmpool_watch_healthy", resource="pods") == 1
    await controller.proxy.refuse()
    await reaches(controller, 0, "warmpool_watch_healthy", resource="pods")
    assert (await scrape(controller))("warmpool_watch_restarts_total", resource="pods") > 0


async def test_errors_are_counted_once_each_and_waiting_calls_are_seen(space):
    port = free_port()
    controller, errors = (
        await space.controller(f"--metrics-port={port}"),
        "fission_function_cold_start_errors_total",
    )
    await space.environment(poolsize=1)
    failing, limited = await space.function("failing"), await space.function("limited", concurrency=1)
    secretless = await space.function("secretless", secrets=["absent"])
    space.node.on_load(failing, status=400)
    await controller.get(limited)
    for fn in (failing, secretless, secretless, limited):
        with pytest.raises(Refused):
            await controller.get(fn)
    value = await scrape(scraper := Router(f"http://127.0.0.1:{port}"))
    await scraper.close()
    assert [value(errors, function_name=name) for name in ("failing", "secretless", "limited")] == [1, 2, 0]
    assert value("http_requests_total", code="429") == 1

    unready = space.node.hold_readiness(space.name)
    await space.environment("late", poolsize=1)
    call = asyncio.create_task(controller.get(await space.function("patient", "late")))
    await reaches(controller, 1, "warmpool_pool_waiting_calls", environment_name="late")
    assert (await scrape(controller))("http_requests_in_flight", path="/v2/getServiceForFunction") == 1
    (patient,) = (await controller.read("/v2/status?function=patient")).json()["functions"]
    assert patient["blocker"]["cause"] == "empty-pool"
    unready.release()
    await call
    await reaches(controller, 0, "warmpool_pool_waiting_calls", environment_name="late")


async def test_events_reach_the_owner_and_are_rate_limited(space):
    controller = await space.controller(proxy=True)
    environment = await space.environment(image="no-such-image", poolsize=3)
    fn = await space.function(secrets=["login"])
    for _ in range(50):
        with pytest.raises(Refused):
            await controller.get(fn)

    for reason, subject, says in (
        ("ImagePull", environment, "image no-such-image cannot be pulled"),
        ("MissingSecret", fn, f"Secret {space.name}/login does not exist"),
    ):
        (event,) = await eventually(functools.partial(space.events, reason))
        about = event["involvedObject"]
        assert (about["kind"], about["uid"]) == (subject["kind"], subject["metadata"]["uid"])
        assert (event["type"], event["source"]["component"]) == ("Warning", "warmpool")
        assert says in event["message"]

    def writes():
        return [r for r in controller.proxy.requests if r.resource == "events" and "MissingSecret" in r.body]

    await consistently(lambda: len(writes()) == 1, 1)
    assert len(controller.logged("refused a call")) == 1


async def test_no_secret_reaches_a_log_the_status_a_metric_or_an_event(space):
    master, password, token = "master-b1946ac9", "password-2492d234", "token-7c6235b4"
    await space.create("Secret", "key", stringData={"secret": master})
    await space.create("Secret", "login", stringData={"password": password})
    controller = await space.controller("--auth-secret-name=key", "--log-level=debug")
    controller.secret = master
    await space.environment(real=True, poolsize=1)
    await controller.call(await space.function("sound", secrets=["login"]))
    url = f"{controller.url.replace('//', f'//user:{token}@')}/absent.zip?signature={token}"
    await space.package("remote", deployment={"type": "url", "url": url})
    with pytest.raises(Refused, match="cannot download"):
        await controller.get(await space.function("remote", code=None, secrets=["login"]))

    shown = [
        json.dumps(await eventually(lambda: space.events("LoadFailed"))),
        (await controller.read("/v2/status", sign=False)).text,
        (await controller.read("/metrics", sign=False)).text,
        controller.logs,
        *(pod.logs for pod in space.node.pods(space.name)),
    ]
    assert all("absent.zip" in shown[index] for index in (0, 1, 3))
    hidden = [master, password, token, space.cluster.plane.token]
    hidden += [signing.derive(master.encode(), "executor").hex()]
    hidden += [signing.derive(master.encode(), "fetcher", space.name).hex()]
    hidden += [base64.b64encode(text.encode()).decode() for text in hidden]
    assert [text for text in hidden if text in "\n".join(shown)] == []
