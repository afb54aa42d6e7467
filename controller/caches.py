"""Everything that a controller watches. A standby keeps these warm too, so it can lead at once."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from controller import records
from controller.causes import Cause
from controller.core.resolve import Catalog, Missing, ResolvedFunction
from controller.kube import resources
from controller.kube.client import ApiError, Client
from controller.kube.functions import Functions
from controller.kube.informer import Informer
from controller.kube.literals import Literals
from controller.problem import Blocked, Owner, Problem
from controller.records import Function, Key
from controller.records.versions import split
from controller.settings import Settings
from shared import labels
from shared.wire import Json

T = TypeVar("T")

HEAD_START = 5.0  # seconds at most, of the Functions' list over the Packages'


class Caches:
    def __init__(
        self, api: Client, settings: Settings, signing_key_id: Callable[[], str] = lambda: ""
    ) -> None:
        self.api = api
        self.settings = settings
        self.all: list[Informer[Any]] = []
        self._served = frozenset(settings.listed_namespaces)
        own, pools = settings.watched, settings.pool_namespaces

        self.environments = self._watch(resources.ENVIRONMENTS, own, records.Environment.parse)
        stored_functions = self._watch(resources.FUNCTIONS, own, Function.parse)
        self.literals = Literals(lambda parse: self._watch(resources.PACKAGES, own, parse))
        self.packages = self.literals.packages
        self.config_maps = self._watch(resources.CONFIG_MAPS, own, records.ContentDigest.parse)
        self.secrets = self._watch(
            resources.SECRETS, {*own, *pools}, records.ContentDigest.parse, fields="type!=helm.sh/release.v1"
        )
        self.pods = self._watch(resources.PODS, pools, records.Pod.parse, labels=labels.POOL)
        self.deployments = self._watch(
            resources.DEPLOYMENTS, pools, records.Deployment.parse, labels=labels.POOL
        )
        self.services = self._watch(
            resources.SERVICES,
            pools if settings.makes_services else (),
            records.Service.parse,
            labels=labels.SERVICE,
        )
        self.network_policies = self._watch(
            resources.NETWORK_POLICIES, pools, records.NetworkPolicy.parse, name=labels.POOL_POLICY
        )
        self.socket_events = self._watch(
            resources.EVENTS,
            pools,
            records.SocketEvent.parse,
            fields="source=fetcher,involvedObject.kind=Pod",
        )
        self.lease = self._watch(
            resources.LEASES, [settings.namespace], records.LeaderLease.parse, name=settings.lease_name
        )
        self.tenants = self._watch(resources.TENANTS, [""] if settings.follows_tenants else [], _tenant)
        self._required = list(self.all)
        self.functions = Functions(
            stored_functions,
            self._watch(resources.FUNCTION_VERSIONS, own, records.FunctionVersion.parse, optional=True),
            self._watch(resources.FUNCTION_ALIASES, own, records.Alias.parse, optional=True),
        )
        parse_node = functools.partial(records.Node.parse, settings.departure_taints)
        self.nodes = self._watch(resources.NODES, [""] if settings.watch_nodes else [], parse_node)
        self.time_triggers = self._watch(
            resources.TIME_TRIGGERS,
            own if settings.load_before_timers else (),
            records.TimeTrigger.parse,
            optional=True,
        )

        self.catalog = Catalog(
            settings,
            self.environments.items,
            self.packages.items,
            self.secrets.items,
            self.config_maps.items,
            self.serves,
            signing_key_id,
            self.literals.find,
        )
        self._by_kind: dict[str, Informer[Any] | Functions] = {
            "Function": self.functions,
            "Environment": self.environments,
            "Package": self.packages,
            "Secret": self.secrets,
            "ConfigMap": self.config_maps,
        }

    def _watch(
        self, kind: resources.Resource, namespaces: Iterable[str], parse: Callable[[Json], T], **options: Any
    ) -> Informer[T]:
        """The `options` are an Informer's."""
        seconds = self.settings.watch_timeout
        informer = Informer(self.api, kind, namespaces, parse, watch_seconds=seconds, **options)
        self.all.append(informer)
        return informer

    async def run(self) -> None:
        with (
            self.functions.following(),
            self.functions.listening(self._note_use),
            self.tenants.listening(self._on_tenant),
        ):
            async with asyncio.TaskGroup() as tasks:
                for informer in self.all:
                    work = self._run_packages() if informer is self.packages else informer.run()
                    tasks.create_task(work, name=f"watch {informer.resource.plural}")
                tasks.create_task(self.literals.run(), name="literals")

    def _note_use(self, old: Function | None, new: Function | None) -> None:
        """Says which Packages are in use. Any kind that refers to Packages reports its changes here."""
        for user, change in ((new, 1), (old, -1)):
            if user and user.executor == labels.POOLMGR and not user.is_history:
                self.literals.count_user(user.package, change)

    async def _run_packages(self) -> None:
        """After the Functions, so that the list need not drop literals that turn out to be in use."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HEAD_START):
                await self.functions.stored.synced()
        await self.packages.run()

    async def synced(self) -> None:
        for informer in self._required:
            await informer.synced()

    async def start_over(self) -> None:
        """For when etcd has been restored: a watch from a version that it has not reached just waits."""
        for informer in self.all:
            informer.start_over()
        await self.synced()

    def serves(self, namespace: str) -> bool:
        """Of a namespace that is watched. Under tenancy all are, so that leftovers can be removed."""
        return not self.settings.follows_tenants or namespace in self._served

    def owns(self, namespace: str, controller: str) -> bool:
        """Whether an object for that namespace, with that controller's mark, is ours to change."""
        return self.environments.covers(namespace) and (
            self.serves(namespace) or controller == self.settings.namespace
        )

    def may_speak_for(self, stored: Key, subject: Key) -> bool:
        """Whether an object is where we would have made it. Any tenant can copy our metadata elsewhere."""
        return stored.namespace in (subject.namespace, self.settings.pool_namespace(subject.namespace))

    @property
    def served_namespaces(self) -> list[str]:
        """Empty for all of them."""
        if self.settings.follows_tenants:
            return sorted(self._served)
        return list(filter(None, self.settings.watched))

    def _on_tenant(self, old: str | None, new: str | None) -> None:
        self._served = frozenset((*self.settings.listed_namespaces, *self.tenants.items.values()))

    async def confirmed_environment(self, key: Key) -> records.Environment | None:
        """None only on the API server's own word, or if the namespace is not ours."""
        if not self.serves(key.namespace):
            return None
        confirmed = None if key in self.environments.items else await self.environments.read(key)
        return self.environments.items.get(key, confirmed)

    def function(self, key: Key, uid: str) -> Function | None:
        """An empty `uid` stands for whichever Function has that name."""
        function = self.functions.items.get(key)
        return function if function and uid in ("", function.uid) else None

    async def confirmed_function(self, key: Key, uid: str = "") -> Function | None:
        """None only on the API server's own word, or if the namespace is not ours."""
        if not self.function(key, uid) and self.functions.covers(key.namespace):
            await self.functions.read(key)
        return self.function(key, uid)

    async def resolve(self, key: Key, uid: str) -> ResolvedFunction:
        """As of the moment it returns. What the caches lack is looked for before it is Missing."""
        asked: set[tuple[str, Key]] = set()
        while True:
            try:
                if function := self.function(key, uid):
                    return self.catalog.resolve(function)
                raise Missing("Function", key)
            except Missing as missing:
                informer = self._by_kind[missing.kind]
                if (missing.kind, missing.key) in asked or not informer.covers(missing.key.namespace):
                    raise
                asked.add((missing.kind, missing.key))
                await informer.look_for(missing.key, uid if informer is self.functions else "")

    async def refresh(self, key: Key) -> None:
        """Reads a Function and all that it refers to. Raises Missing for what only the caches still have."""
        await self._refresh("Function", self.functions.stored, split(key)[0])
        if function := self.function(key, ""):
            await self._refresh("Environment", self.environments, function.environment)
            await self._refresh("Package", self.packages, function.package)
            for mount in function.secrets:
                await self._refresh("Secret", self.secrets, mount.key)
            for mount in function.config_maps:
                await self._refresh("ConfigMap", self.config_maps, mount.key)

    async def _refresh(self, kind: str, informer: Informer[Any], key: Key) -> None:
        if key in informer.items and await informer.read(key) is None:
            raise Missing(kind, key)

    async def with_literal(self, resolved: ResolvedFunction) -> ResolvedFunction:
        """For a load. It asks the API server only for a literal that there was no room to keep."""
        try:
            return replace(resolved, package=await self.literals.complete(resolved.package))
        except ApiError as error:
            message = f"cannot read Package {resolved.package.key}: {error}"
            raise Blocked(Problem(Cause.API_SERVER, message, Owner.PLATFORM)) from None


def _tenant(raw: Json) -> str:
    return str(raw["spec"]["namespace"])
