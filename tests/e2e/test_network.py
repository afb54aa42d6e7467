"""With the chart's own network values, and a node that enforces them: who reaches what."""

import asyncio
import json

import pytest

from hack.namespace import is_ready
from hack.node import images
from hack.waiting import eventually
from shared import labels
from tests.e2e.release import FUNCTIONS, HOME, URL, WHO, plain_pod

ROUTER = {"svc": "router", "application": "fission-router"}

# Given URLs by name, prints the status of each that answers.
VISIT = """
import concurrent.futures, json, sys, urllib.error, urllib.request

def status(url):
    try:
        return urllib.request.urlopen(url, timeout=5).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None

urls = json.loads(sys.argv[1])
statuses = concurrent.futures.ThreadPoolExecutor(len(urls)).map(status, urls.values())
print(json.dumps({name: found for name, found in zip(urls, statuses) if found}))
"""

# One whole call, as a router makes it.
CALL = """
import json, sys, urllib.request

url, body, headers = sys.argv[1], sys.argv[2].encode(), json.loads(sys.argv[3])
address = urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=60).read().decode()
print(urllib.request.urlopen(f"http://{address}", timeout=10).read().decode())
"""


@pytest.fixture
async def visitor(release):
    """Gives a function that starts a pod with Python in it."""
    made = []

    async def start(namespace, tags=None):
        space = await release.namespace(namespace)
        pod = plain_pod(namespace, tags)
        pod["spec"]["containers"][0]["image"] = images.RUNTIME
        pod["spec"]["containers"][0]["imagePullPolicy"] = "Never"
        made.append((space, pod := await release.api.create(pod)))

        async def ready():
            return is_ready(await space.get("Pod", pod))

        await eventually(ready)
        return pod

    yield start
    for space, pod in made:
        await space.delete("Pod", pod, grace=0)


async def python(release, pod, code, *arguments):
    metadata, container = pod["metadata"], pod["spec"]["containers"][0]["name"]
    command = f"kubectl exec -n {metadata['namespace']} {metadata['name']} -c {container} -- python3 -c"
    return await release.run(command, code, *arguments)


async def test_an_unrelated_pod_reaches_nothing_while_routers_scrapers_and_the_checks_work(release, visitor):
    await release.install(allNamespaces=True)
    ours, theirs = release.space, await release.namespace("another-team")
    await ours.environment(poolsize=1)
    await theirs.environment(poolsize=1, labels=ROUTER)
    function, neighbour = await ours.function(code=WHO, requestsPerPod=9), await theirs.function(code=WHO)
    controllers = await release.pods("controller")
    router, scraper, *strangers = await asyncio.gather(
        visitor("fission", ROUTER),
        visitor("monitoring"),
        visitor("elsewhere"),
        visitor("elsewhere", ROUTER),
        visitor("elsewhere", controllers[0]["metadata"]["labels"]),
        visitor(FUNCTIONS, ROUTER),
        visitor("fission"),
    )
    strangers.append(await theirs.get("Pod", await release.router.answer(neighbour)))

    path, body = "/v2/getServiceForFunction", json.dumps(function)
    headers = release.router.signature("POST", path, body.encode())
    name = await python(release, router, CALL, URL + path, body, json.dumps(headers))
    serving, (idle,) = await ours.get("Pod", name.strip()), await ours.warm("python", 1)

    def at(pod, port, path):
        return f"http://{pod['status']['podIP']}:{port}{path}"

    urls = {
        "runtime": at(serving, labels.RUNTIME_PORT, "/"),
        "fetcher": at(serving, labels.FETCHER_PORT, "/healthz"),
        "idle fetcher": at(idle, labels.FETCHER_PORT, "/healthz"),
        "status": f"{URL}/v2/status",
        "metrics": f"{URL}:8080/metrics",
        "signed metrics": f"{URL}/metrics",
        "webhook's metrics": f"http://warmpool-webhook.{HOME}:8080/metrics",
    } | {f"status {number}": at(pod, 8888, "/v2/status") for number, pod in enumerate(controllers)}

    async def reached(pod):
        found = json.loads(await python(release, pod, VISIT, json.dumps(urls)))
        assert found.pop("webhook's metrics") == 200  # so this pod does have a network
        return found

    assert await asyncio.gather(*map(reached, strangers)) == [{}] * len(strangers)
    assert await reached(scraper) == {"metrics": 200}
    unsigned = dict.fromkeys(("status", "status 0", "status 1", "signed metrics"), 401)
    assert await reached(router) == {"runtime": 200, **unsigned}

    await theirs.delete("Environment", "python")  # `doctor` would name its pods as routers that are shut out
    for pod in strangers[:-1]:
        await release.api.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"], grace=0)
    await theirs.delete("Function", neighbour)
    await eventually(lambda: gone(theirs))
    checks = json.loads(await release.run("warmpool doctor -o json"))["checks"]
    assert {item["check"] for item in checks if item["result"] != "ok"} == {"router"}  # it has no flags
    assert "admits pool pods" in await release.run(f"helm test warmpool --namespace={HOME} --logs")


async def gone(space):
    return not await space.pods()


async def test_turning_the_policies_off_removes_them_all(release, space):
    await space.environment(poolsize=0)
    await eventually(lambda: space.find("NetworkPolicy", labels.POOL_POLICY))
    await release.install(networkPolicy={"enabled": False})

    async def none():
        return not await space.list("NetworkPolicy") + await release.home.list("NetworkPolicy")

    await eventually(none)
