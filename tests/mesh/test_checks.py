"""`doctor`, `helm test` and a call's error name a mesh that is in the way."""

import pytest

from shared.errors import UserError
from tests.mesh.site import CONTROLLERS, rule, scope

HELM_TEST = ("helm", "test", "warmpool", "--namespace=warmpool")


async def test_a_sound_mesh_passes_and_only_callers_are_sent_the_pods_services(mesh):
    function = await mesh.serve()
    pod = await mesh.get("Pod", (await mesh.call(function))["pod"])
    found = await mesh.doctor()
    assert found.pop("unneeded").startswith("warning: Fission keeps")  # its executor still runs here
    assert all(text.startswith("ok") for text in found.values()), found
    assert "through 2 controllers" in found["path"] and "mesh" in found
    assert "the Service and 2 controllers" in await mesh.run(*HELM_TEST, "--logs")

    known = await mesh.inside(pod, "istio-proxy", "pilot-agent", "request", "GET", "clusters")
    assert f"istio-{function}-default" in known and pod["metadata"]["uid"] not in known


async def test_a_namespace_scoped_sidecar_is_named_if_it_hides_the_pools_and_works_if_not(mesh):
    function = await mesh.serve()
    await mesh.diagnosed("path", "which reaches 1 pool")  # so its pods are held before they are hidden
    async with mesh.ruled(scope("warmpool"), scope("fission", "warmpool"), scope("default")):
        await mesh.pool("hidden")
        waiting = await mesh.serve("hidden")
        await mesh.diagnosed("path", "failed: Environment default/example: the leader cannot reach pod")
        with pytest.raises(UserError):
            await mesh.run(*HELM_TEST)
        said = await mesh.run("kubectl", "logs", "--namespace=warmpool", "warmpool-test")
        assert "cannot reach" in said and "Istio's mesh" in said
        await mesh.api.delete("Pod", "warmpool-test", "warmpool")
        blocked = f"failed: Environment default/hidden cannot refill, which blocks default/{waiting}"
        await mesh.diagnosed("functions", f"{blocked}: the controller cannot reach ready pods in the mesh")
        with pytest.raises(UserError, match="cannot reach ready pods in the mesh"):
            await mesh.run("warmpool", "invoke", waiting)

        await mesh.apply(scope("warmpool", "default"))
        await mesh.diagnosed("path", "which reaches 2 pools")
        await mesh.run("warmpool", "invoke", waiting)
        await mesh.diagnosed(
            "mesh", "failed: the router in namespace fission does not see our Services in default"
        )

        await mesh.apply(scope("fission", "warmpool", "default"))
        await mesh.diagnosed("mesh", "ok: ")
        for name in (function, waiting):
            await mesh.call(name)


async def test_rules_and_labels_that_have_no_effect_are_named(mesh):
    function = await mesh.serve()
    await mesh.warm("example", 2)
    host = f"istio-{function}-default"
    route = {"hosts": [host], "http": [{"directResponse": {"status": 418}}]}
    async with mesh.no_injection("default"):
        await mesh.pool("outside")
        await mesh.warm("outside", 1)
    async with mesh.ruled(rule("VirtualService", "default", route)):
        found = await mesh.diagnosed("mesh", f"applies to direct calls of {host}, not to the router's")
        assert "pods in namespace default ask for a sidecar and have none" in found["mesh"]
        await mesh.call(function)


async def test_a_standby_that_the_mesh_keeps_from_the_leader_is_named(mesh):
    _, standby = await mesh.controllers()
    plain_text = {"host": "warmpool-peers", "trafficPolicy": {"tls": {"mode": "DISABLE"}}}
    async with mesh.ruled(rule("DestinationRule", "warmpool", plain_text)):
        name = standby["metadata"]["name"]
        found = await mesh.diagnosed("path", f"failed: {name} cannot pass a call to the leader")
        assert "a proxy of the mesh gives status 503" in found["path"]
    await mesh.diagnosed("path", "ok: ")


async def test_controllers_without_a_sidecar_are_named(mesh):
    async def replace_controllers():
        await mesh.run("kubectl", "delete", "pods", "--namespace=warmpool", f"--selector={CONTROLLERS}")
        await mesh.settled("warmpool")

    async with mesh.no_injection("warmpool"):
        await replace_controllers()
    try:
        await mesh.diagnosed("mesh", "failed: pool pods have sidecars, and a controller has none")
        await mesh.diagnosed("path", "cannot reach ready pods in the mesh")
    finally:
        await replace_controllers()
    await mesh.diagnosed("path", "which reaches 1 pool")
