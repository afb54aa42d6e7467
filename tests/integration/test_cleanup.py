"""`warmpool cleanup` on the local cluster. tests/e2e runs it as Helm's hook."""

import asyncio

from hack.local.programs import WARMPOOL
from tests.integration.controller.helpers import POOL_INGRESS


async def cleanup(space, home, *more):
    flags = (
        f"--namespace={home}",
        f"--pool-namespaces={space.name}",
        f"--kubeconfig={space.cluster.kubeconfig}",
    )
    process = await asyncio.create_subprocess_exec(
        *WARMPOOL, "cleanup", *flags, *more, stderr=asyncio.subprocess.PIPE
    )
    return (await process.communicate())[1].decode(), process.returncode


async def test_a_mistyped_namespace_spares_a_running_installation(space):
    controller = await space.controller(POOL_INGRESS)
    await space.environment()
    await space.warm()
    error, status = await cleanup(space, "mistyped")
    assert status == 1 and f"a controller that is running in {space.name}" in error
    assert not any(pod.deleted for pod in space.node.pods(space.name))
    assert await space.list("NetworkPolicy")

    await controller.stop()
    assert await cleanup(space, space.name) == ("", 0)
    assert not await space.pods(terminating=True) and not await space.list("NetworkPolicy")


async def test_it_is_not_done_while_a_replica_set_could_still_make_pods(space):
    controller = await space.controller()
    await space.environment()
    await space.warm()
    await controller.stop()
    with space.cluster.plane.manager_frozen():
        error, status = await cleanup(space, space.name, "--timeout=5s")
    assert status == 1 and f"to go, such as {space.name}/warmpool-python" in error

    assert await cleanup(space, space.name) == ("", 0)
    assert not await space.list("ReplicaSet") and not await space.pods(terminating=True)


async def test_a_pod_whose_node_does_not_answer_is_deleted_by_force(space):
    spec = {"nodeName": "lost", "containers": [{"name": "runtime", "image": "none"}]}
    await space.create("Pod", "stranded", metadata={"labels": {"warmpool/pool": "a"}}, spec=spec)
    assert await cleanup(space, space.name, "--grace-period=1", "--timeout=30s") == ("", 0)
    assert not await space.pods(terminating=True)
