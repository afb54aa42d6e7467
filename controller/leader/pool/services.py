"""Our three kinds of Service.

`function`: headless, one for each Function, through which routers from v1.26 on find pods without asking us.
`pod` and `istio`: under Istio, one for each pod, since sidecars route by Service, and Fission's own one for
each Function, which users' mesh rules name.
"""

from controller.core.pod.state import PodState
from controller.core.resolve import NotOurs
from controller.kube.client import Conflict
from controller.kube.resources import SERVICES
from controller.kube.turns import Turns
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.leader.pool import probes
from controller.problem import Blocked
from controller.records import Function, Key, Pod, Service
from controller.records.cluster import EXPORT_TO, SERVICE_SUBJECT
from shared import labels
from shared.wire import Json

PROBE_EVERY, PROBE_BLOCKED_EVERY = 0.25, 2.0
MAX_LISTS = 4  # at once, or each new leader would open one more connection for every namespace

_MESH_PORTS = [
    {"name": "http-fetcher", "port": labels.FETCHER_PORT},
    {"name": "http-env", "port": labels.RUNTIME_PORT},
]


class Services:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._state = context.state
        self._caches = context.caches
        self._settings = context.caches.settings
        self._listing = Turns(MAX_LISTS)
        callers = self._settings.istio_caller_namespaces
        self._export_to = ",".join(sorted({self._settings.namespace, *callers})) if callers else ""
        self._queue: WorkQueue[tuple[str, Key]] = WorkQueue(
            "services", self._reconcile, subject=lambda item: item[1], workers=8, gate=context.gate
        )

    async def run(self) -> None:
        caches = self._caches
        with caches.services.listening(self._on_service), caches.functions.listening(self._on_function):
            for service in caches.services.items.values():
                self._on_service(None, service)
            for function in caches.functions.items.values():
                if self._settings.enable_istio or function.uid in self._state.functions:
                    self.function_changed(function.key)
            for pod in caches.pods.items.values() if self._settings.enable_istio else ():
                self._queue.add(("pod", pod.key))
            for namespace in () if self._settings.makes_services else self._settings.pool_namespaces:
                self._queue.add(("leftovers", Key(namespace, "")))
            await self._queue.run()

    def function_changed(self, key: Key) -> None:
        if self._settings.makes_services:
            self._queue.add(("istio" if self._settings.enable_istio else "function", key))

    async def reach(self, pod: PodState) -> float:
        """How long to wait before asking again. 0 once callers can be sent to the pod's `host`."""
        if not self._settings.enable_istio:
            return 0
        reach, clock = pod.holding.reach, self._context.clock
        if pod.observed.service not in self._caches.services.items:
            await self._create(self._pod_service(pod.observed))
            reach.service_made(clock())
            return PROBE_EVERY  # to ask DNS at once would leave "no such name" in its cache
        before = reach.problem
        if why := await probes.ask(self._context.fetchers.session, self.host(pod.observed)):
            reach.failed(why, clock())
            wait = PROBE_BLOCKED_EVERY if reach.problem else PROBE_EVERY
        else:
            wait = reach.answered(clock())
        if reach.problem != before:
            self._state.effects.pool_changed(self._state.pool(pod.observed.environment))
        return wait

    def host(self, pod: Pod) -> str:
        key = pod.service
        return f"{key.name}.{key.namespace}" if self._settings.enable_istio else pod.ip

    def _on_service(self, old: Service | None, new: Service | None) -> None:
        for service in filter(None, (old, new)):
            if self._caches.may_speak_for(service.key, service.subject):
                self._queue.add((service.kind, service.subject))

    def _on_function(self, old: Function | None, new: Function | None) -> None:
        for function in filter(None, (old, new)):
            self.function_changed(function.key)

    async def _reconcile(self, item: tuple[str, Key]) -> None:
        kind, subject = item
        if kind == "pod":
            await self._restore(subject)
        elif kind == "leftovers":
            await self._remove_leftovers(subject.namespace)
        elif kind in ("function", "istio") and self._caches.functions.covers(subject.namespace):
            await self._converge(kind, subject)

    async def _remove_leftovers(self, namespace: str) -> None:
        """Deletes the Services that we made while Istio or function Services were on.

        With both off, Services are not watched, so they are listed here, once in each term.
        """
        api, query = self._caches.api, {"labelSelector": f"{labels.SERVICE} in (function,istio)"}
        async with self._listing.turn():
            found = await api.items(SERVICES.path(namespace), query)
        for service in map(Service.parse, found):
            if self._caches.owns(service.subject.namespace, service.controller):
                await api.delete(SERVICES.path(*service.key), uid=service.uid)

    async def _restore(self, key: Key) -> None:
        """A pod's Service goes with the pod, which owns it. It must not go sooner."""
        pod = self._caches.pods.items.get(key)
        if (
            not (pod and pod.uid in self._state.pods and (pod.term or pod.loaded))
            or pod.terminating
            or not self._settings.enable_istio
        ):
            return
        service = self._caches.services.items.get(pod.service)
        if service is None:
            if await self._caches.pods.read(key):
                await self._create(self._pod_service(pod))
        elif service.selector != {labels.POD: pod.uid}:  # edited, so that it may lead anywhere
            await self._caches.api.delete(SERVICES.path(*service.key), uid=service.uid)
        elif service.export_to != self._export_to:
            patch = {"metadata": {"annotations": {EXPORT_TO: self._export_to or None}}}
            self._caches.services.put(await self._caches.api.patch(SERVICES.path(*service.key), patch))

    def _pod_service(self, pod: Pod) -> Json:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.key.name, "uid": pod.uid}
        # Whether a pod gets calls is our decision, and one that is ending must finish those that it has.
        spec = {"selector": {labels.POD: pod.uid}, "ports": _MESH_PORTS, "publishNotReadyAddresses": True}
        service = _service("pod", pod.service, pod.key, {}, [owner], spec)
        if self._export_to:
            service["metadata"]["annotations"][EXPORT_TO] = self._export_to
        return service

    async def _converge(self, kind: str, key: Key) -> None:
        caches = self._caches
        name = labels.unique_name("warmpool-fn", key.name, key.namespace)
        if kind == "istio":
            name = labels.istio_service(key.name, key.namespace)
        at = Key(self._settings.pool_namespace(key.namespace), name)
        function = (
            await caches.confirmed_function(key) if at in caches.services.items else caches.function(key, "")
        )
        current = caches.services.items.get(at)
        if current and current.subject != key:
            return  # another Function's, whose name and namespace run together in the same way
        if current and not caches.owns(key.namespace, current.controller):
            return
        manifest = self._manifest(kind, function, at, exists=current is not None) if function else None
        if current is None:
            if manifest:
                await self._create(manifest)
        elif manifest is None:
            await caches.api.delete(SERVICES.path(*at), uid=current.uid)
        elif current.selector != (selector := manifest["spec"]["selector"]) or (
            self._settings.owner_annotation and not current.controller
        ):
            patch = {
                "metadata": manifest["metadata"],
                "spec": {"selector": dict.fromkeys(current.selector) | selector},
            }
            caches.services.put(await caches.api.patch(SERVICES.path(*at), patch))

    def _manifest(self, kind: str, function: Function, at: Key, *, exists: bool) -> Json | None:
        """None if it should not exist."""
        try:
            self._caches.catalog.resolve(function)
        except Blocked as refusal:
            if isinstance(refusal, NotOurs) or function.deleting:
                return None
        own_labels = {
            labels.FUNCTION_NAME: labels.label_value(function.origin[0].name),
            labels.FUNCTION_UID: function.uid,
        }
        if kind == "istio":
            if function.version or not self._settings.enable_istio:
                return None
            spec: Json = {
                "selector": own_labels | {labels.SERVED: function.served_label},
                "ports": _MESH_PORTS,
            }
        else:
            known = self._state.functions.get(function.uid)
            if not self._settings.publishes(function):
                return None
            if not (exists or (known and known.serving)):
                return None
            selector = {
                labels.STATE: labels.CLAIMED,  # not the pods of Fission's own executor
                labels.FUNCTION_UID: function.origin[1],
                labels.SERVED: function.served_label,  # which alone says when old code stops serving
            }
            spec = {"clusterIP": "None", "selector": selector, "ports": [{"port": labels.RUNTIME_PORT}]}
            # Without `executorType`, Fission's executor neither adopts it nor deletes it.
            own_labels |= {
                "fission.io/managed-by": "fission",
                labels.FUNCTION_NAMESPACE: function.key.namespace,
            }
            if function.version:  # by which routers tell its pods from the Function's own
                own_labels[labels.FUNCTION_VERSION] = labels.label_value(function.version.name)
        owned = at.namespace == function.key.namespace and not self._settings.disable_owner_references
        owner = function.object_reference
        service = _service(kind, at, function.key, own_labels, [owner] if owned else [], spec)
        service["metadata"]["annotations"] |= self._settings.owner_annotation
        return service

    async def _create(self, manifest: Json) -> None:
        api, metadata = self._caches.api, manifest["metadata"]
        try:
            self._caches.services.put(await api.create(SERVICES.path(metadata["namespace"]), manifest))
        except Conflict:  # ours, not yet seen; or an `istio-*` one of Fission's, as good
            if metadata["labels"][labels.SERVICE] == "pod":
                found = Service.parse(await api.get(SERVICES.path(metadata["namespace"], metadata["name"])))
                if (found.kind, found.selector) != (
                    "pod",
                    manifest["spec"]["selector"],
                ):  # it may lead anywhere
                    await api.delete(SERVICES.path(*found.key), uid=found.uid)
                    raise


def _service(
    kind: str, at: Key, subject: Key, own_labels: dict[str, str], owners: list[Json], spec: Json
) -> Json:
    metadata = {
        "namespace": at.namespace,
        "name": at.name,
        "labels": {**own_labels, labels.SERVICE: kind, labels.MANAGED_BY: labels.WARMPOOL},
        "annotations": {SERVICE_SUBJECT: str(subject)},
        "ownerReferences": owners,
    }
    return {"metadata": metadata, "spec": spec}
