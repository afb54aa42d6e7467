"""Under Istio, each pod's Service is made, asked through and kept to the callers' namespaces."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

from controller import clock
from controller.causes import Cause
from controller.leader.pool import probes
from controller.leader.pool.services import Services
from controller.records import Service
from controller.records.cluster import EXPORT_TO
from tests.unit.core.world import World, returning
from tests.unit.virtual_time import on_virtual_time


class Rig:
    """One held pod, and the API server's copy of its Service."""

    def __init__(self):
        self.world = World(enable_istio=True)
        self.world.add_pod(term=self.world.state.term)
        self.world.deliver()
        (self.pod,) = self.world.state.pods.values()
        self.known, self.stored = {}, None

    def services(self, *callers):
        def put(raw):
            self.stored, service = raw, Service.parse(raw)
            self.known[service.key] = service

        def create(path, raw):
            return raw | {"metadata": raw["metadata"] | {"uid": "u"}}

        def patch(path, change):
            notes = self.stored["metadata"]["annotations"] | change["metadata"]["annotations"]
            self.stored["metadata"]["annotations"] = {key: value for key, value in notes.items() if value}
            return self.stored

        caches = SimpleNamespace(
            settings=SimpleNamespace(enable_istio=True, namespace="home", istio_caller_namespaces=callers),
            api=SimpleNamespace(
                create=returning(create),
                delete=returning(lambda path, uid: self.known.clear()),
                patch=returning(patch),
            ),
            services=SimpleNamespace(items=self.known, put=put),
            pods=SimpleNamespace(items={self.pod.observed.key: self.pod.observed}),
        )
        return Services(replace(self.world.context, caches=caches, clock=clock.now))


@on_virtual_time
async def test_a_pod_is_blamed_on_the_mesh_while_it_is_out_of_reach_and_then_left_to_settle(monkeypatch):
    rig, changed = Rig(), []
    rig.world.pool_changed = changed.append
    services = rig.services()
    monkeypatch.setattr(probes, "ask", returning(lambda session, host: "status 503"))
    while not changed:
        await asyncio.sleep(await services.reach(rig.pod))
    assert rig.pod.holding.reach.problem.cause is Cause.MESH

    monkeypatch.setattr(probes, "ask", returning(lambda session, host: ""))
    assert await services.reach(rig.pod) == 10
    assert len(changed) == 2 and rig.pod.holding.reach.problem is None
    await asyncio.sleep(10.1)
    assert await services.reach(rig.pod) == 0


@on_virtual_time
async def test_a_service_follows_a_change_of_the_callers_namespaces():
    rig = Rig()
    await rig.services("fission").reach(rig.pod)
    assert rig.stored["metadata"]["annotations"][EXPORT_TO] == "fission,home"
    for callers, annotation in ((("edge",), "edge,home"), ((), None)):
        await rig.services(*callers)._reconcile(("pod", rig.pod.observed.key))
        assert rig.stored["metadata"]["annotations"].get(EXPORT_TO) == annotation


@on_virtual_time
async def test_a_service_that_was_edited_to_lead_elsewhere_is_deleted():
    rig = Rig()
    await rig.services().reach(rig.pod)
    (key,) = rig.known
    rig.known[key] = Service.parse(rig.stored | {"spec": rig.stored["spec"] | {"type": "ExternalName"}})
    await rig.services()._reconcile(("pod", rig.pod.observed.key))
    assert not rig.known
