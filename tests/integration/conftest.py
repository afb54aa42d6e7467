"""One local cluster with its webhook for all tests (`cluster`), and a namespace for each (`space`).

    from hack.router import Refused
    from hack.waiting import consistently, eventually

    async def test_a_failed_load_spends_its_pod(space):
        controller = await space.controller("--reaper-interval=100ms")
        await space.environment("python", poolsize=2)
        fn = await space.function("hello", "python", concurrency=1)
        await space.warm("python", 2)
        fault = space.node.on_load(fn, status=400)
        with pytest.raises(Refused):
            await controller.get(fn)
        await eventually(lambda: space.node.pod(fault.struck[0].pod).deleted)

Objects are raw JSON, and one will do wherever its name is asked for. `*` marks what is not async.

eventually(check, timeout=60) -> its first true value; consistently(check, duration=2)
    `check` is plain or async and must return something true; a failed assert in it means "not yet".

space (hack/namespace.py, hack/local/space.py): .name, .api, .node, .cluster
    environment(name="python", real=False, image=, labels=, annotations=, **spec)    version 3, poolsize 2
    function(name="hello", env="python", code=, entry="main.main", secrets=[names], labels=, **spec)
        with a Package of that name; `code` is text, {file: text} for a zip, or None for no Package
    package(name, env, code, **spec); create(kind, name, **fields); sibling(name="") -> another space
    get, find (None if absent), delete(kind, name, grace=); patch(kind, name, patch, subresource=); list(kind)
    pods(selector="", terminating=False, **labels); idle(env); events(reason="")
    warm(env, size) waits for exactly that many ready, held pods
    controller(*flags, proxy=False, env={}, secret="", token="", ready=True); proxy(), to have one beforehand

controller (hack/router.py, hack/local/programs.py): .url, .name, .logs, .secret, .proxy, .process
    get(fn) -> address, or raises Refused with .status, .text, .headers; untap(fn, address); tap(fn, address)
    call(fn, path="/"), invoke(fn, address, path), post(path, body, sign=True), read(path)
        -> Reply with .status, .text, .headers, .address, .json()
    *signal(number); kill(), stop(), wait() -> exit status; until_ready(); *logged(message) -> log records

controller.proxy (examples in hack/local/proxy.py): .requests, .kubeconfig
    *inject(method=, resource=, path=, body=, watch=, where=, **fault); *stall_watches(resource="")
    *cut_watches(resource="", mid_line=False); *expire_watches(resource=""); *clear(); refuse(); open()

fault (hack/local/faults.py): times=, delay=, hold=True, status=, text=, headers=, drop=True, after=True
    `after` lets the request take effect first. It has .struck, reached(count=1), and *release() to end it.

space.node (hack/local/node.py). Loads and calls are recorded and spoiled for simulated pods only.
    *loads(fn or namespace) -> [Load: .pod, .function, .uid, .generation, .applied, .body, .headers]
    *on_load(fn or namespace, **fault); *hold_readiness(namespace, delay=0) -> fault; *give_ipv6(namespace)
    taint(node, key); *silent(node, namespace), an async context
    cordon("node-a" or "node-b", True); *pods(namespace), finished ones too; *reuse_addresses(namespace)
    *pod(address, name or object): .name, .address, .manifest, .loads, .deleted, .finished, .logs (real pods),
        .history (.calls, .running, .most_running, .cut, .epoch, .refused), set_ready(bool),
        restart_runtime(), restart_fetcher()
    A simulated runtime answers {"pod", "function", "uid", "generation", "entrypoint", "secrets"}, after
    "/?sleep=SECONDS" if asked. With `entry="raises"`, "hangs", "exits" or "dies", it holds such bad code.
    `hack.manifests.pod_event(pod, reason)` is the Event that a fetcher would write for a websocket.

cluster (hack/local/cluster.py): .api (hack/api.py), .node, .kubeconfig, .programs (kubectl, helm), .folder
    stop_api_server(); start_api_server(); webhook.stop(); webhook.start(*flags); token(namespace, account)
    plane.restart_etcd(after=0)
    Kubernetes' controllers have their stock rate limits (about 20 pods a second), and our programs start with
    a soft limit of 1,024 files. For many more pods, start your own `local_cluster(throttled=False)`.

After each test with a `space`, the API server, the webhook, cordons and faults are put back. When a test
fails, the logs of its controllers, real pods and the webhook are shown.
"""

import pytest

from hack.local.cluster import local_cluster
from hack.local.space import Space

LOG_LINES = 150


@pytest.fixture(scope="session")
async def cluster():
    async with local_cluster() as cluster:
        yield cluster


@pytest.fixture
async def space(cluster):
    async with Space(cluster) as space:
        yield space
    await cluster.webhook.start()
    await cluster.node.restore()
    if cluster.node.errors:
        errors, cluster.node.errors = cluster.node.errors, []
        raise BaseExceptionGroup("the stand-in node failed", errors)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and (space := item.funcargs.get("space")):
        logs = {controller.name: controller.logs for controller in space.controllers}
        logs |= {f"pod {pod.name}": pod.logs for pod in space.node.pods(space.name)}
        if webhook := space.cluster.webhook.process:
            logs["webhook"] = webhook.tail(10)
        for name, text in logs.items():
            if text:
                report.sections.append((f"Log of {name}", "\n".join(text.splitlines()[-LOG_LINES:])))
    return report
