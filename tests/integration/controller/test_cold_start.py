"""From a call to a loaded pod, and everything that can stand in the way."""

import asyncio
import contextlib

import orjson

from hack import manifests
from hack.waiting import consistently, eventually
from shared import labels
from tests.integration.controller.helpers import QUICK, deleted, offered, recorded, refusal, status, until

GET = "/v2/getServiceForFunction"


async def test_a_real_function_is_served_cold_then_warm_and_the_pool_refills(space):
    controller = await space.controller(*QUICK)
    await space.environment(real=True, poolsize=1)
    function = await space.function()
    cold, warm = await controller.call(function), await controller.call(function)
    assert (cold.text, warm.text, warm.address) == ("Hello, world!\n", "Hello, world!\n", cold.address)

    tags = (await recorded(space, cold.address))["metadata"]["labels"]
    assert (tags["executorType"], tags["environmentName"], tags["functionName"]) == (
        "poolmgr",
        "python",
        "hello",
    )
    assert tags["functionUid"] == function["metadata"]["uid"]
    (idle,) = await space.warm(size=1)
    assert idle["metadata"]["name"] != space.node.pod(cold.address).name


async def test_a_cold_start_is_answered_while_the_api_server_answers_nothing(space, controller):
    function = await space.function()
    await until(controller, function, lambda found: not found["blocker"])  # its Package is cached too
    await offered(controller, 2)
    held = controller.proxy.inject(where=lambda request: request.resource != "leases", watch=False, hold=True)
    reply = await controller.call(function)
    assert reply.json()["function"] == "hello"
    assert all(request.method == "PATCH" or request.resource == "functions" for request in held.struck)
    held.release()
    await recorded(space, reply.address)


async def test_the_fetcher_is_told_what_is_stored_whatever_the_request_says(space, controller):
    function = await space.function(code="stored")
    await space.package("other", code="smuggled")
    function["spec"]["package"] = {
        "packageref": {"name": "other", "namespace": space.name},
        "functionName": "x",
    }
    function["spec"]["secrets"] = [{"name": "loot", "namespace": "kube-system"}]
    address = await controller.get(function)
    order = orjson.loads(space.node.loads(function)[0].body)
    assert order["Warmpool"] == {
        "podUID": space.node.pod(address).uid,
        "epoch": space.node.pod(address).history.epoch,
        "archive": manifests.literal("stored"),
        "timeoutSeconds": 120,
    }
    assert (order["LoadReq"]["functionName"], order["FetchReq"]["secretList"]) == ("main.main", None)


async def test_what_is_unknown_is_named_spends_no_pod_and_works_the_moment_it_exists(space, controller):
    controller.proxy.stall_watches("functions"), controller.proxy.stall_watches("packages")
    controller.proxy.stall_watches("secrets"), controller.proxy.stall_watches("configmaps")
    controller.proxy.stall_watches("environments")
    function = manifests.function("hello", space.name, "go", secrets=["login"], configmaps=["flags"])
    for kind, name, create in (
        ("Function", "hello", lambda: space.api.create(function)),
        ("Environment", "go", lambda: space.environment("go")),
        ("Package", "hello", lambda: space.package("hello")),
        ("Secret", "login", lambda: space.create("Secret", "login")),
        ("ConfigMap", "flags", lambda: space.create("ConfigMap", "flags")),
    ):
        refused = await refusal(controller.get(function))
        assert (refused.status, refused.text) == (404, f"{kind} {space.name}/{name} does not exist\n")
        assert not space.node.loads(space.name)
        await create()
    assert (await controller.call(await space.get("Function", "hello"))).json()["function"] == "hello"


async def test_a_request_newer_than_the_cache_gets_its_own_generation(space, controller):
    function = await space.function()
    await controller.call(function)
    controller.proxy.stall_watches("functions")
    newer = await space.patch("Function", function, {"spec": {"package": {"functionName": "main.other"}}})
    assert (await controller.call(newer)).json()["generation"] == 2


async def test_bad_bodies_are_refused_by_name(controller):
    named = {"metadata": {"name": "hello", "namespace": "default"}}
    for path, body, code, cause in (
        (GET, b"{", 400, "not valid JSON"),
        (GET, b"\xff", 400, "not valid JSON"),
        (GET, b"[" * 100_000, 400, "not valid JSON"),
        (GET, [], 400, "the body must be an object, not an array"),
        (GET, {}, 400, "metadata.name is missing"),
        (GET, {"metadata": {"name": 7}}, 400, "metadata.name must be a string, not an integer"),
        (GET, {"metadata": {"name": "../secrets/x"}}, 400, "is not a Kubernetes name"),
        (GET, named | {"spec": {"InvokeStrategy": 1}}, 400, "spec.InvokeStrategy must be an object"),
        (GET, named, 400, "its namespace is not watched"),
        (GET, b" " * (5 << 20), 413, "larger than the limit"),
        ("/v2/ensureCapacity", {}, 400, "function.metadata.name is missing"),
        ("/v2/unTapService", {"ServiceURL": 1}, 400, "ServiceURL must be a string"),
        ("/v2/unTapService", {"FnExecutorType": "newdeploy"}, 400, "FnExecutorType must be poolmgr"),
        ("/v2/tapServices", {}, 400, "the body must be an array"),
        ("/v2/tapServices", [{"FnMetadata": []}], 400, "[0].FnMetadata must be an object"),
    ):
        reply = await controller.post(path, body)
        assert (reply.status, cause in reply.text) == (code, True), reply.text


async def test_an_absurdly_nested_object_is_refused_and_stops_neither_a_start_nor_anothers_load(space):
    await space.environment()
    for depth in (300, 1500):
        package = manifests.package(f"deep-{depth}", space.name, "python")
        package["spec"]["deployment"]["junk"] = orjson.Fragment("[" * depth + "]" * depth)
        with contextlib.suppress(orjson.JSONDecodeError):  # of the answer
            await space.api.create(package)
    controller = await space.controller()
    for depth in (300, 1500):
        refused = await refusal(controller.get(await space.function(f"deep-{depth}", code=None)))
        assert refused.status == 422 and "nested more than 32 deep" in refused.text
    assert (await controller.call(await space.function())).status == 200


async def test_keys_are_read_in_any_case_and_the_answer_is_the_bare_address(space, controller):
    await space.function()
    reply = await controller.post(GET, {"METADATA": {"Name": "hello", "NAMESPACE": space.name, "uid": None}})
    assert reply.text == space.node.pod(space.node.loads(space.name)[0].pod).address
    assert (await controller.post("/v2/tapService", b"anything")).status == 200


async def test_a_build_is_awaited_and_a_failed_one_is_final(space, controller):
    function = await space.function()
    for build, cause, code in (("running", "building", 503), ("failed", "failed-build", 422)):
        await space.patch("Package", "hello", {"status": {"buildstatus": build}}, subresource="status")
        await until(
            controller, function, lambda found, cause=cause: (found["blocker"] or {}).get("cause") == cause
        )
        assert (await refusal(controller.get(function))).status == code
    assert not space.node.loads(function)


async def test_references_to_other_namespaces_are_refused_unless_allowed(space, controller):
    other = await space.sibling()
    await other.create("Secret", "login")
    function = await space.function(secrets=[{"name": "login", "namespace": other.name}])
    refused = await refusal(controller.get(function))
    assert refused.status == 403 and f"{other.name}/login" in refused.text
    await controller.stop()
    lenient = await space.controller("--allow-cross-namespace", f"--namespaces={other.name}")
    assert (await lenient.call(function)).status == 200


async def test_a_permanent_load_error_spends_one_pod_tells_all_callers_and_is_backed_off(space, controller):
    function = await space.function(concurrency=1, requestsPerPod=3)
    fault = space.node.on_load(function, hold=True, status=500, text="No module named main")
    calls = asyncio.gather(*(refusal(controller.get(function)) for _ in range(3)))
    await until(controller, function, lambda found: found["waiting"] == 3)
    await fault.reached()
    fault.release()
    for refused in (*await calls, await refusal(controller.get(function))):
        assert refused.status == 422 and "No module named main" in refused.text
    assert len(space.node.loads(function)) == 1
    await deleted(space, fault.struck[0].pod)
    assert f'cold_start_errors_total{{function_name="hello",function_namespace="{space.name}"}} 1.0' in (
        (await controller.read("/metrics")).text
    )
    await until(controller, function, lambda found: not found["blocker"])
    assert (await controller.call(function)).status == 200


async def test_a_load_of_unknown_outcome_moves_its_callers_to_another_pod(space, controller):
    function = await space.function(concurrency=1, requestsPerPod=2)
    fault = space.node.on_load(function, drop=True, after=True, times=1)
    addresses = await asyncio.gather(controller.get(function), controller.get(function))
    first, second = space.node.loads(function)
    assert first.pod != second.pod and set(addresses) == {space.node.pod(second.pod).address}
    await deleted(space, fault.struck[0].pod)


async def test_a_load_is_given_up_after_the_specialization_timeout(space):
    controller = await space.controller(*QUICK, "--specialization-timeout=500ms")
    await space.environment()
    strategy = {"ExecutionStrategy": {"ExecutorType": "poolmgr", "SpecializationTimeout": 2}}
    function = await space.function(InvokeStrategy=strategy)
    fault = space.node.on_load(function, hold=True)
    refused = await refusal(controller.get(function))
    assert refused.status == 408 and "within 2 s" in refused.text
    await deleted(space, fault.struck[0].pod)


async def test_waiting_on_an_empty_pool_honours_the_timeout_and_the_callers_leaving(space):
    controller = await space.controller("--pod-ready-timeout=6s")
    unready = space.node.hold_readiness(space.name)
    await space.environment()
    function = await space.function()
    refused = await refusal(controller.get(function))
    assert refused.status == 504 and "no pod within 6 s" in refused.text

    call = asyncio.create_task(controller.get(function))
    await until(controller, function, lambda found: found["waiting"] == 1)
    call.cancel()
    await until(controller, function, lambda found: found["waiting"] == 0)
    unready.release()
    await space.warm()
    await consistently(lambda: not space.node.loads(function), 0.5)


async def test_one_functions_burst_does_not_starve_anothers_call(space):
    controller = await space.controller()
    unready = space.node.hold_readiness(space.name)
    await space.environment(poolsize=1)
    greedy, modest = await space.function("greedy"), await space.function("modest")
    burst = asyncio.gather(*(controller.get(greedy) for _ in range(6)))
    await until(controller, greedy, lambda found: found["waiting"] == 6)
    single = asyncio.create_task(controller.get(modest))
    await until(controller, modest, lambda found: found["waiting"] == 1)
    unready.release()
    await asyncio.gather(burst, single)
    assert [load.function for load in space.node.loads(space.name)].index("modest") == 1


async def test_ipv6_addresses_are_bracketed_in_grants_taps_untaps_and_adoption(space):
    controller = await space.controller()
    space.node.give_ipv6(space.name)
    await space.environment(poolsize=0)
    function = await space.function(concurrency=1)
    assert await controller.get(function) == "[::1]:8888"
    await controller.tap(function, "[::1]:8888")
    await controller.untap(function, "[::1]:8888")
    assert (await status(controller, function))["pods"][0]["leases"] == 0
    await controller.stop()
    assert (await (await space.controller()).call(function)).address == "[::1]:8888"


async def test_an_infinite_pod_takes_many_functions_and_survives_a_failed_load(space):
    controller = await space.controller(*QUICK)
    await space.environment(**manifests.SHARED, poolsize=3)
    first, second, broken = [
        await space.function(name, idletimeout=0) for name in ("first", "second", "broken")
    ]
    space.node.on_load(broken, status=500)
    address = (await controller.call(first)).address
    assert (await refusal(controller.get(broken))).status == 422
    for function in (second, first):
        reply = await controller.call(function)
        assert (reply.address, reply.json()["uid"]) == (address, function["metadata"]["uid"])

    await controller.stop()
    successor = await space.controller(*QUICK)
    for function in (first, second, await space.function("third")):
        assert (await successor.call(function)).address == address
    assert [load.function for load in space.node.loads(space.name)] == ["first", "broken", "second", "third"]
    (pod,) = await space.pods()
    assert pod["metadata"]["labels"][labels.STATE] == labels.IDLE


async def test_the_ready_condition_is_written_behind_once_per_generation(space, controller):
    function = await space.function()
    other = {
        "type": "Other",
        "status": "True",
        "reason": "X",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    await space.patch("Function", function, {"status": {"conditions": [other]}}, subresource="status")
    await controller.get(function), await controller.get(function)

    async def ready():
        conditions = (await space.get("Function", function))["status"]["conditions"]
        return conditions[1:] and conditions

    kept, ours, serving = await eventually(ready)
    assert kept == other and (serving["type"], serving["status"]) == ("Serving", "True")
    assert (ours["type"], ours["status"], ours["reason"], ours["observedGeneration"]) == (
        "Ready",
        "True",
        "Available",
        1,
    )

    def written():
        return sum(r.path.endswith("/status") and r.status == 200 for r in controller.proxy.requests)

    await eventually(written)  # the proxy learns the outcome after the API server shows it
    await controller.get(function)
    await consistently(lambda: written() == 1, 1)

    function = await space.patch("Function", function, {"spec": {"idletimeout": 77}})
    await controller.get(function)
    await eventually(lambda: written() == 2)
    assert (await ready())[1]["observedGeneration"] == 2


async def test_infinite_shares_no_pod_unless_its_runtime_is_said_to_hold_several_functions(space):
    controller = await space.controller()
    await space.environment(allowedFunctionsPerContainer="infinite")
    functions = [await space.function(name) for name in ("first", "second")]
    assert len({(await controller.call(function)).address for function in functions}) == 2
    (event,) = await eventually(lambda: space.events("IgnoredSetting"))
    assert labels.MULTI_FUNCTION in event["message"]
