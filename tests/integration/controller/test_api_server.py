"""How the controller treats the API server, and how it bears being treated."""

import asyncio

import yaml

from controller.kube.informer import MAX_READS
from controller.kube.literals import MAX_IN_USE_BYTES, MAX_RECENT_BYTES
from controller.kube.misses import TRIES
from controller.leader.function import presence
from controller.leader.pool.services import MAX_LISTS
from hack import manifests
from hack.local.node import SIMULATED_IMAGE
from hack.waiting import consistently, eventually
from shared import labels
from tests.integration.controller.helpers import QUICK, deleted, recorded, refusal, specialized, until, writes


async def test_nothing_is_served_before_the_caches_are_synced(space):
    proxy = await space.proxy()
    slow = proxy.inject(resource="pods", hold=True)
    controller = await space.controller(proxy=proxy, ready=False)
    await space.environment()
    function = await space.function()
    await slow.reached()
    assert not await controller.ready() and (await controller.read("/healthz")).status == 200
    assert (await refusal(controller.get(function))).status == 503
    slow.release()
    await controller.until_ready()
    assert (await controller.call(function)).status == 200


async def test_a_deletion_is_noticed_however_the_watch_breaks(space):
    controller = await space.controller(*QUICK, "--watch-timeout=2s", proxy=True)
    proxy = controller.proxy
    await space.environment()

    async def refuse(status):
        fault = proxy.inject(resource="functions", watch=True, status=status, times=2)
        proxy.cut_watches("functions")
        return await fault.reached(2)

    for name, break_it in {
        "expired": lambda: proxy.expire_watches("functions"),
        "cut": lambda: proxy.cut_watches("functions", mid_line=True),
        "throttled": lambda: refuse(429),
        "failing": lambda: refuse(503),
        "gone": lambda: refuse(410),
    }.items():
        function = await space.function(name)
        address = (await controller.call(function)).address
        stall = proxy.stall_watches("functions")
        await space.delete("Function", function)
        await eventually(break_it)
        stall.release()
        await deleted(space, address)


async def test_a_watch_or_a_write_that_is_told_to_wait_long_is_not_sent_again_early(space):
    controller = await space.controller(proxy=True)
    proxy, wait = controller.proxy, {"status": 429, "headers": {"Retry-After": "600"}}
    watch = proxy.inject(resource="configmaps", watch=True, **wait)
    write = proxy.inject(method="POST", resource="deployments", **wait)
    await eventually(lambda: proxy.cut_watches("configmaps"))
    await space.environment()
    await asyncio.gather(watch.reached(), write.reached())
    proxy.requests.clear()
    await eventually(lambda: min(len(controller.logged(f"{it} failed")) for it in ("watch", "reconcile")) > 3)
    assert not [request for request in proxy.requests if request.resource == "configmaps"]
    assert not writes(proxy, "deployments")


async def test_a_silent_watch_is_given_up(space):
    controller = await space.controller("--watch-timeout=1s", proxy=True)
    await controller.proxy.inject(resource="environments", watch=True, hold=True, times=1).reached()
    await space.environment()
    await space.warm()


async def test_a_watch_takes_its_connection_with_it_and_so_the_buffers_that_it_grew(space):
    requests = (await space.controller("--watch-timeout=1s", proxy=True)).proxy.requests
    await eventually(lambda: sum(r.watch and r.resource == "pods" for r in requests) >= 3)
    last = {request.connection: request for request in requests}
    assert all(last[request.connection] is request for request in requests if request.watch)
    assert len(last) < len(requests)  # other requests still share theirs


async def test_an_environment_deleted_during_a_gap_loses_its_pool(space):
    controller = await space.controller("--disable-owner-references", proxy=True)
    await space.environment()
    pods = await space.warm()
    stall = controller.proxy.stall_watches("environments")
    await space.delete("Environment", "python")
    controller.proxy.expire_watches("environments")
    stall.release()
    await deleted(space, pods[0])


async def test_a_rotated_token_is_picked_up(space):
    for account in ("old", "new"):
        await space.create("ServiceAccount", account)
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": space.name} for name in ("old", "new")]
    await space.create(
        "RoleBinding", "admin", roleRef={"kind": "ClusterRole", "name": "cluster-admin"}, subjects=subjects
    )
    proxy = await space.proxy(await space.cluster.token(space.name, "old"))
    controller = await space.controller("--watch-nodes=false", proxy=proxy)
    config = yaml.safe_load(proxy.kubeconfig.read_text())
    config["users"][0]["user"]["token"] = await space.cluster.token(space.name, "new")
    proxy.kubeconfig.write_text(yaml.safe_dump(config))
    await space.delete("ServiceAccount", "old")
    await eventually(lambda: any(request.status == 401 for request in proxy.requests))
    await space.environment()
    await recorded(space, await controller.get(await space.function()))


async def test_writes_do_not_queue_behind_watches_and_an_unreadable_namespace_stalls_no_other(space):
    proxy = await space.proxy()
    proxy.inject(path="/namespaces/forbidden/", status=403)
    proxy.inject(path="/namespaces/broken/", status=500)
    namespaces = ",".join(["forbidden", "broken", *(f"{space.name}-{number}" for number in range(15))])
    controller = await space.controller(f"--namespaces={namespaces}", proxy=proxy)
    await eventually(lambda: sum(request.watch and request.status == 200 for request in proxy.requests) > 120)
    await space.environment()
    await recorded(space, await controller.get(await space.function()))


async def test_a_new_leader_lists_services_a_few_namespaces_at_a_time(space):
    proxy = await space.proxy()
    slow = proxy.inject(method="GET", resource="services", watch=False, delay=0.3)
    namespaces = [f"{space.name}-{number}" for number in range(5 * MAX_LISTS)]
    await space.controller(f"--namespaces={','.join(namespaces)}", proxy=proxy)
    last = await slow.reached(len(namespaces))
    assert last.time - slow.struck[0].time > 3 * slow.delay  # each waited for an earlier one's answer


async def test_unrelated_pods_are_filtered_out_by_the_server(space, controller):
    spec = {"containers": [{"name": "x", "image": SIMULATED_IMAGE}], "schedulerName": "nobody"}
    await asyncio.gather(*(space.create("Pod", f"other-{number}", spec=spec) for number in range(5)))
    reads = [
        request for request in controller.proxy.requests if request.resource == "pods" and not request.name
    ]
    assert reads and {request.query["labelSelector"] for request in reads} == {labels.POOL}
    assert not [request for request in controller.proxy.requests if request.resource == "replicasets"]


async def test_an_idle_controller_only_watches_and_renews_its_lease(space, controller):
    function = await space.function()
    await recorded(space, (await controller.call(function)).address)
    await until(controller, function, bool)
    await eventually(
        lambda: any(r.path.endswith("/status") and r.status == 200 for r in writes(controller.proxy))
    )
    await space.warm()
    requests = controller.proxy.requests
    requests.clear()
    await consistently(lambda: all(request.watch or request.resource == "leases" for request in requests), 4)
    assert requests


def reads(controller, resource):
    return [r for r in controller.proxy.requests if r.resource == resource and r.method == "GET" and r.name]


async def test_a_missing_secret_is_not_read_for_each_call_and_is_found_once_it_is_made(space, controller):
    function = await space.function(secrets=["late"])
    refusals = await asyncio.gather(*(refusal(controller.get(function)) for _ in range(100)))
    assert {item.status for item in refusals} == {404}
    assert len(reads(controller, "secrets")) < MAX_READS + TRIES
    await space.create("Secret", "late", stringData={"a": "b"})
    assert await controller.get(function)


async def test_a_list_of_large_objects_comes_in_short_pages_and_is_whole(space):
    for number in range(12):
        await space.create("ConfigMap", f"large-{number:02}", data={"text": "x" * 900_000})
    controller = await space.controller(proxy=True)
    await space.environment()
    assert await controller.get(await space.function(configmaps=["large-00", "large-11"]))
    pages = [r for r in controller.proxy.requests if r.resource == "configmaps" and "continue" in r.query]
    assert pages and all(int(page.query["limit"]) <= 4 for page in pages)
    assert not reads(controller, "configmaps")


async def test_a_cold_start_reads_no_package_however_many_unused_ones_there_are(space):
    await space.environment(real=True)
    function = await space.function("a-used")
    for number in range(12):
        await space.package(f"unused-{number}", code=bytes(750_000))
    controller = await space.controller(proxy=True)
    assert "Hello" in (await controller.call(function)).text
    assert not reads(controller, "packages")


async def test_a_literal_for_which_there_is_no_room_is_read_when_it_is_loaded(space):
    await space.environment(real=True)
    code = manifests.HELLO + "#" * 1_000_000
    count = (MAX_IN_USE_BYTES + MAX_RECENT_BYTES) // 1_333_333 + 3
    functions = [await space.function(f"large-{number:02}", code=code) for number in range(count)]
    controller = await space.controller(proxy=True)
    for number, expected in ((0, 0), (MAX_IN_USE_BYTES // 1_333_333, 1)):
        assert "Hello" in (await controller.call(functions[number])).text
        assert len(reads(controller, "packages")) == expected


async def lease_has_lapsed(controller):
    return not (await controller.read("/v2/status")).json()["controller"]["leaseValid"]


async def test_a_leader_that_is_cut_off_serves_on_but_lends_no_address_of_a_pod_that_has_gone(space):
    controller = await space.controller("--lease-duration=1s", "--reaper-interval=1h", proxy=True)
    await space.environment(poolsize=0, terminationGracePeriod=0)
    kept, lost = await space.function("kept"), await space.function("lost")
    addresses = [await specialized(space, controller, function) for function in (kept, lost)]
    await controller.proxy.refuse()
    await space.delete("Pod", space.node.pod(addresses[1]).name, grace=0)
    await eventually(lambda: space.node.pod(addresses[1]).finished)
    await eventually(lambda: lease_has_lapsed(controller))
    await asyncio.sleep(presence.TRUSTED)
    assert (await controller.call(kept)).address == addresses[0]
    assert (await refusal(controller.get(lost))).status == 503
