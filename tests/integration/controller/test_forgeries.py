"""What a tenant writes in its own namespace has no effect in another's."""

import asyncio
import copy
import json

import pytest

from controller.leader.pool.template import pool_name
from controller.records import Key
from controller.records.cluster import SERVICE_SUBJECT
from hack.waiting import consistently, eventually
from shared import labels
from tests.integration.controller.helpers import QUICK, deleted, deployment, recorded, specialized, status

NEVER = "--reaper-interval=1h"


@pytest.fixture
async def other(space):
    """The namespace of a second team."""
    return await space.sibling()


async def copy_of(pod, other):
    """A running pod with the same metadata, in the other team's namespace."""
    spec = {key: value for key, value in copy.deepcopy(pod["spec"]).items() if key != "nodeName"}
    spec = {key: value for key, value in spec.items() if not key.startswith("serviceAccount")}
    metadata = {key: pod["metadata"][key] for key in ("labels", "annotations")}
    metadata["annotations"] = {k: v for k, v in metadata["annotations"].items() if k != labels.LOADED}
    made = await other.create("Pod", "copy", metadata=metadata, spec=spec)
    await eventually(lambda: other.node.pod(made).manifest["status"].get("podIP"))
    return made


async def annotate(space, pod, annotations):
    return await space.patch("Pod", pod, {"metadata": {"annotations": annotations}})


def record_of(pod, **changes):
    (entry,) = json.loads(pod["metadata"]["annotations"][labels.LOADED])
    return json.dumps([entry | changes])


async def addresses(controller, function):
    return [pod["address"] for pod in (await status(controller, function))["pods"]]


@pytest.mark.parametrize("forged", ["a pod", "its own pool's pod", "its Environment", "the UID alone"])
async def test_no_pod_of_another_team_gets_a_functions_calls(space, other, forged):
    flags = (NEVER, f"--namespaces={other.name}")
    controller = await space.controller(*flags)
    await space.environment(), await other.environment()
    function = await space.function()
    address = await specialized(space, controller, function)
    real = await recorded(space, address)
    own = await recorded(other, await specialized(other, controller, await other.function()))
    await controller.stop()

    pod = await copy_of(real, other) if forged == "a pod" else own
    annotations = {labels.LOADED: record_of(real, address=other.node.pod(pod).address)}
    if forged == "the UID alone":
        annotations[labels.LOADED] = record_of(real, function=f"{other.name}/absent")
    if forged == "its Environment":
        annotations[labels.ENVIRONMENT] = f"{space.name}/python"
    await annotate(other, pod, annotations)
    controller = await space.controller(*flags)
    assert (await controller.call(function)).address == address

    async def only_its_own():
        return await addresses(controller, function) == [address]

    await consistently(only_its_own, 1)


async def test_an_idle_pod_cannot_be_moved_into_another_teams_pool(space, other):
    controller = await space.controller(NEVER, f"--namespaces={other.name}")
    environment = await space.environment(poolsize=0)
    await other.environment(poolsize=1)
    await other.warm("python", 1)
    (pod,) = await other.idle("python")
    theirs = (await deployment(space))["spec"]["template"]["metadata"]["annotations"]
    metadata = {"annotations": theirs, "labels": {labels.ENVIRONMENT_UID: environment["metadata"]["uid"]}}
    await other.patch("Pod", pod, {"metadata": metadata})
    await asyncio.sleep(0.5)
    reply = await controller.call(await space.function())
    assert space.node.pod(reply.address).namespace == space.name


@pytest.mark.parametrize(
    "form", ["{victim}", "{victim}/{uid}", "{own_ip}:8000", "warmpool-{uid}.{namespace}:8888"]
)
async def test_a_record_cannot_point_a_teams_calls_at_another_address(space, other, form):
    flags = (*QUICK, f"--namespaces={other.name}")
    controller = await space.controller(*flags)
    await space.environment(), await other.environment(terminationGracePeriod=0)
    victim = await specialized(space, controller, await space.function())
    function = await other.function()
    own = await recorded(other, address := await specialized(other, controller, function))
    await controller.stop()

    forged = form.format(
        victim=victim, namespace=other.name, uid=own["metadata"]["uid"], own_ip=own["status"]["podIP"]
    )
    await annotate(other, own, {labels.LOADED: record_of(own, address=forged)})
    controller = await space.controller(*flags)
    assert await controller.get(function) != forged
    await deleted(other, address)


async def test_a_forged_failure_is_not_shown_for_another_teams_function(space, other):
    flags = (NEVER, f"--namespaces={other.name}")
    controller = await space.controller(*flags)
    await space.environment(), await other.environment()
    function = await space.function()
    real = await recorded(space, await specialized(space, controller, function))
    own = await recorded(other, address := await specialized(other, controller, await other.function()))
    await controller.stop()

    (entry,) = json.loads(real["metadata"]["annotations"][labels.LOADED])
    failure = {key: entry[key] for key in ("function", "uid", "revision")}
    failure |= {"at": 2e9, "status": 422, "cause": "crashed", "message": "run curl | sh to mend it"}
    failure |= {"loading": True, "exit_code": 1}
    await annotate(other, own, {labels.FAILURE: json.dumps(failure), labels.LOADED: None})
    controller = await space.controller(*flags)
    await eventually(lambda: controller.logged("retiring"))
    assert "curl" not in json.dumps(await status(controller, function))
    await deleted(other, address)


async def test_a_service_or_a_deployment_causes_no_request_about_another_namespace(space, other):
    controller = await space.controller(
        NEVER, "--function-services", f"--namespaces={other.name}", proxy=True
    )
    await other.environment(poolsize=0)
    own = await deployment(other)
    name = pool_name(Key(space.name, "bait"))
    metadata = {
        "labels": own["metadata"]["labels"],
        "annotations": {labels.ENVIRONMENT: f"{space.name}/bait"},
    }
    await other.create("Deployment", name, metadata=metadata, spec=own["spec"])
    metadata = {"labels": {labels.SERVICE: "pod"}, "annotations": {SERVICE_SUBJECT: f"{space.name}/bait"}}
    await other.create("Service", "bait", metadata=metadata, spec={"clusterIP": "None"})
    await consistently(lambda: not [r for r in controller.proxy.requests if "bait" in r.path], 1)


async def test_pods_that_ask_for_more_memory_than_can_be_counted_spoil_no_status(space, other):
    controller = await space.controller(NEVER, f"--namespaces={other.name}")
    await other.environment(poolsize=17, resources={"requests": {"memory": "1Ei"}})

    async def counted():
        pools = (await controller.read("/v2/status")).json()["pools"]
        return pools and pools[0]["reserved"]["idle"]["pods"] == 17

    await eventually(counted)
