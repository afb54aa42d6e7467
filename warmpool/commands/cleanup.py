"""`warmpool cleanup`: stops the controllers, then removes what they made. It is safe to run again.

It deletes only what carries one of our labels, and leaves Environments, Functions, Packages and their CRDs.
"""

import argparse
import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from controller.kube import client, resources
from controller.kube.client import ApiError, Client, NotFound
from controller.kube.resources import Resource
from controller.records.meta import unix_time
from shared import labels, settings
from shared.errors import UserError
from shared.wire import Json
from warmpool.commands import access
from warmpool.commands.arguments import OneLineErrors, checked

MADE = f"{labels.MANAGED_BY}={labels.WARMPOOL}"
CHART = "app.kubernetes.io/name=warmpool"
POLL = 0.5
OVERDUE = 15  # seconds past its grace period, after which a pod's node counts as unreachable
LIVE = 300  # seconds since a renewal, with room for our own clock being wrong


@dataclass(frozen=True)
class Kind:
    """Objects to remove. With a name, the right to list that one object is enough."""

    resource: Resource
    selector: str
    name: str = ""

    @property
    def query(self) -> dict[str, str]:
        return {"labelSelector": self.selector, "fieldSelector": self.name and f"metadata.name={self.name}"}


CONTROLLERS = Kind(resources.PODS, f"{CHART},app.kubernetes.io/component=controller")
PODS = Kind(resources.PODS, labels.POOL)
POOLS = Kind(resources.DEPLOYMENTS, labels.POOL)
SERVICES = Kind(resources.SERVICES, labels.SERVICE)
NEEDED_BY_PODS = (
    Kind(resources.NETWORK_POLICIES, MADE, labels.POOL_POLICY),
    Kind(resources.SECRETS, MADE, labels.KEYS_SECRET),
    Kind(resources.ROLE_BINDINGS, MADE, labels.FETCHER_ACCOUNT),
    Kind(resources.ROLES, MADE, labels.FETCHER_ACCOUNT),
    Kind(resources.SERVICE_ACCOUNTS, MADE, labels.FETCHER_ACCOUNT),
)
SIGNING_KEY = Kind(resources.SECRETS, MADE, "warmpool-auth")
OWN = (Kind(resources.SECRETS, MADE, "warmpool-webhook-tls"), Kind(resources.LEASES, MADE, "warmpool"))


def main(argv: Sequence[str]) -> int:
    access.complete(_run(parse(argv)))
    return 0


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = OneLineErrors("warmpool cleanup", description=__doc__, allow_abbrev=False)
    add, where = parser.add_argument, parser.add_mutually_exclusive_group(required=True).add_argument
    name, names = checked(settings.namespace_name), checked(settings.list_of(settings.namespace_name))
    add("-n", "--namespace", type=name, required=True, help="where warmpool is, or was, installed")
    where("--pool-namespaces", type=names, metavar="A,B", help="where its pools are")
    where("-A", "--all-namespaces", action="store_true", help="remove pools everywhere")
    add("--keep-pods", action="store_true", help="leave pools and specialized pods, and what they need")
    add("--grace-period", type=checked(settings.integer(1)), default=10, help="seconds for pods; default 10")
    add("--timeout", type=checked(settings.duration), default=240, help="longest wait; default 4m")
    add("--kubeconfig", default=os.environ.get("KUBECONFIG", ""), help="as for kubectl")
    add("--context", default="", help="as for kubectl")
    return parser.parse_args(argv)


async def _run(options: argparse.Namespace) -> None:
    async with client.connect(options.kubeconfig, options.context) as api:
        cleaner = _Cleaner(api, options.namespace, options.grace_period)
        try:
            async with asyncio.timeout(options.timeout):
                await cleaner.clean(options.pool_namespaces or ("",), keep_pods=options.keep_pods)
        except TimeoutError:
            raise UserError(f"gave up after {options.timeout:g} s, waiting for {cleaner.awaited}") from None


def _overdue(pod: Json) -> bool:
    """A pod with a grace period of 0 waits for a finalizer, and not for its node."""
    metadata = pod["metadata"]
    due = unix_time(metadata.get("deletionTimestamp"))
    return bool(metadata.get("deletionGracePeriodSeconds")) and time.time() > due + OVERDUE


class _Cleaner:
    def __init__(self, api: Client, home: str, grace: int) -> None:
        self.awaited = "the API server"
        self._api = api
        self._home = home
        self._grace = grace
        self._deleted: set[str] = set()

    async def clean(self, namespaces: Sequence[str], *, keep_pods: bool) -> None:
        await self._stop_controllers()
        if not keep_pods:
            await self._check_unclaimed(namespaces)
            await self._remove(SERVICES, namespaces)
            await self._until_gone(lambda: self._remove_pools(namespaces))
            for kind in NEEDED_BY_PODS:
                await self._remove(kind, namespaces)
            await self._remove(SIGNING_KEY, [self._home])
        for resource in (resources.WEBHOOK_CONFIGURATIONS, resources.EVICTION_CONFIGURATIONS):
            await self._remove(Kind(resource, CHART, f"fission-warmpool-{self._home}"), [""])
        for kind in OWN:
            await self._remove(kind, [self._home])
        print("Done. The pods were kept." if keep_pods else "Done. Nothing that warmpool made is left.")

    async def _stop_controllers(self) -> None:
        scale = resources.DEPLOYMENTS.path(self._home, "warmpool-controller") + "/scale"
        try:
            await self._api.patch(scale, {"spec": {"replicas": 0}})
            print("Stopping the controllers", flush=True)
        except NotFound:
            print(f"There is no Deployment {self._home}/warmpool-controller to stop", flush=True)

        async def running() -> list[Json]:
            pods = await self._list(CONTROLLERS, self._home)
            live = [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]
            return [pod for pod in live if not _overdue(pod)]

        await self._until_gone(running)

    async def _check_unclaimed(self, namespaces: Sequence[str]) -> None:
        """A mistyped --namespace must not empty the pools of an installation that is running."""
        try:
            leases = await self._api.items(resources.LEASES.path(), {"labelSelector": MADE})
        except ApiError as error:
            if error.status == 403:
                return  # the uninstall hook, which Helm gives the right namespace
            raise
        leaders = {
            lease["spec"]["holderIdentity"]: lease["metadata"]["namespace"]
            for lease in leases
            if lease["spec"].get("holderIdentity")
            and unix_time(lease["spec"].get("renewTime")) > time.time() - LIVE
        }
        for namespace in namespaces:
            for pod in await self._list(PODS, namespace):
                home = leaders.get(pod["metadata"].get("annotations", {}).get(labels.TERM))
                if home and home != self._home:
                    where = pod["metadata"]["namespace"]
                    raise UserError(f"the pools in {where} belong to a controller that is running in {home}")

    async def _remove_pools(self, namespaces: Sequence[str]) -> list[Json]:
        """A ReplicaSet replaces pods until it has heard of its end. Its Deployment is kept until then."""
        pools = await self._remove(POOLS, namespaces)
        pods = await self._remove(PODS, namespaces)
        for metadata in (pod["metadata"] for pod in pods if _overdue(pod)):  # it would hold up its Deployment
            place = metadata["namespace"], metadata["name"]
            await self._api.delete(resources.PODS.path(*place), uid=metadata["uid"], grace=0)
            print(f"Deleted pod {'/'.join(place)} by force, since its node does not answer", flush=True)
        return pods + pools

    async def _until_gone(self, objects: Callable[[], Awaitable[list[Json]]]) -> None:
        while left := await objects():
            first = left[0]["metadata"]
            self.awaited = f"{len(left)} objects to go, such as {first['namespace']}/{first['name']}"
            await asyncio.sleep(POLL)
        self.awaited = "the API server"

    async def _remove(self, kind: Kind, namespaces: Sequence[str]) -> list[Json]:
        """Gives what it found, whether or not that was on its way out already."""
        found = [item for namespace in namespaces for item in await self._list(kind, namespace)]
        new = [item["metadata"] for item in found if item["metadata"]["uid"] not in self._deleted]
        await access.each(lambda metadata: self._delete(kind, metadata), new)
        if new:
            print(f"Deleted {kind.resource.plural}: {len(new)}", flush=True)
        return found

    async def _delete(self, kind: Kind, metadata: Json) -> None:
        path = kind.resource.path(metadata.get("namespace", ""), metadata["name"])
        grace = self._grace if kind is PODS else None
        await self._api.delete(
            path, uid=metadata["uid"], grace=grace, dependents="Foreground" if kind is POOLS else None
        )
        self._deleted.add(metadata["uid"])

    async def _list(self, kind: Kind, namespace: str) -> list[Json]:
        try:
            return await self._api.items(kind.resource.path(namespace), kind.query)
        except ApiError as error:
            # A namespace that is gone took our Role with it.
            path = resources.NAMESPACES.path("", namespace)
            if error.status == 403 and namespace and not await self._api.find(path):
                return []
            raise
