"""Finds the controller from a kubeconfig, and talks to it."""

import argparse
import asyncio
import base64
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import TypeVar
from urllib.parse import urlencode

import orjson

from controller.kube import client, credentials
from controller.kube.client import ApiError, Client
from controller.kube.resources import LEASES, SECRETS
from controller.records import Key, LeaderLease
from controller.records.fission import identity
from shared import labels, signing
from shared.errors import UserError
from shared.wire import Json
from warmpool.commands import mailbox, routes
from warmpool.commands.routes import Forbidden, Forward, Reply, Route, Unavailable

T = TypeVar("T")
R = TypeVar("R")

BATCH = 16  # requests in flight
USUAL_HOME = "warmpool"
KEY_VARIABLE = "FISSION_INTERNAL_AUTH_SECRET"
TIMEOUT = 30.0  # a controller waits out a failover for 15 s
TOO_OLD = ("0.1.",)  # the releases whose status lacks something that the commands read


def run(options: argparse.Namespace, command: Callable[["Access"], Awaitable[None]]) -> int:
    async def main() -> None:
        async with contextlib.AsyncExitStack() as stack:
            api = None
            if not options.url or options.kubeconfig or options.context or credentials.default_kubeconfig():
                api = await stack.enter_async_context(client.connect(options.kubeconfig, options.context))
            await command(Access(options, api))

    complete(main())
    return 0


def complete(work: Coroutine[None, None, R]) -> R:
    """What the API server refuses is for the user to read, and no bug."""
    try:
        return asyncio.run(work)
    except ApiError as error:
        raise UserError(str(error)) from error


async def each(ask: Callable[[T], Awaitable[R]], items: Sequence[T]) -> list[R]:
    answers: list[R] = []
    for start in range(0, len(items), BATCH):
        answers += await asyncio.gather(*map(ask, items[start : start + BATCH]))
    return answers


class Access:
    """With a URL and no kubeconfig, there is no `cluster`."""

    def __init__(self, options: argparse.Namespace, cluster: Client | None) -> None:
        self.cluster = cluster
        self.url: str = options.url or ""
        self.home: str = options.controller_namespace or ""
        own = options.namespace or (cluster.namespace if cluster else "default")
        self.namespace: str = "" if options.all_namespaces else own
        self.may_use_mailbox = True
        self._route: Route | None = None
        self._refusal = ""  # why the leader may not be reached

    @property
    def api(self) -> Client:
        if self.cluster is None:
            raise UserError(credentials.NO_KUBECONFIG)
        return self.cluster

    async def report(self, method: str, kind: str, namespace: str, function: str) -> tuple[str, bytes]:
        """Who answered, and what."""
        source, reply = await self._ask(method, kind, namespace, function)
        if reply.status == 401:
            raise UserError(f"{source} wants a signature: set {KEY_VARIABLE} to its key, or use no URL")
        if reply.status == 404 and kind == "verdict":
            raise UserError(f"{source} gives no verdict: that takes warmpool 0.3 or later")
        if reply.status != 200:
            self._route = None
            failure = Unavailable if reply.status == 429 or reply.status >= 500 else UserError
            raise failure(f"{source} gives no {kind}: {reply.cause[:200]}")
        return source, reply.body

    async def _ask(self, method: str, kind: str, namespace: str, function: str) -> tuple[str, Reply]:
        """Whoever may not reach the leader asks as a team, about one namespace."""
        if not self._refusal:
            try:
                route, query = (
                    await self._controller(),
                    urlencode({"namespace": namespace, "function": function}),
                )
                return route.name, await self.request(method, f"/v2/{kind}?{query}")
            except (ApiError, Forbidden) as error:
                if not (namespace and self.may_use_mailbox) or (
                    isinstance(error, ApiError) and error.status != 403
                ):
                    raise
                self._refusal = str(error)
        try:
            return "the leader", await mailbox.ask(self.api, namespace, f"{kind} {function}")
        except ApiError as error:
            if error.status != 403:
                raise
            role = f"the ClusterRole warmpool-{self.home}:team in namespace {namespace}"
            raise UserError(
                f"{self._refusal}. For one team's functions, {role} is enough, but: {error}"
            ) from None

    async def status(self, namespace: str, function: str = "") -> Json:
        name, body = await self.report("GET", "status", namespace, function)
        try:
            report: Json = orjson.loads(body)
            version = str(report["controller"]["version"])
        except (ValueError, TypeError, KeyError):
            raise UserError(f"{name} is not a warmpool controller") from None
        if version.startswith(TOO_OLD):
            raise UserError(f"{name} runs warmpool {version}: upgrade it, or use its own command")
        return report

    async def find(self, function: str) -> Json:
        """The status of exactly one function."""
        report = await self.status(self.namespace, function)
        places = [item["namespace"] for item in report["functions"]]
        if len(places) > 1:
            raise UserError(f"there is a Function {function} in each of {', '.join(places)}; choose with -n")
        if not places:
            where = f"namespace {self.namespace}" if self.namespace else "any watched namespace"
            missing = f"there is no Function {function} in {where}"
            raise UserError(unwatched(report, self.namespace) or missing)
        return report

    async def request(
        self, method: str, path: str, body: object = None, key: bytes | None = None, timeout: float = TIMEOUT
    ) -> Reply:
        """Signed with the master `key`, or else with the user's. An empty one signs nothing."""
        data, headers = b"" if body is None else orjson.dumps(body), {"Content-Type": "application/json"}
        if master := _given_key() if key is None else key:
            headers |= signing.sign(signing.derive(master, "executor"), method, path, data, time.time())
        route = await self._controller()
        try:
            return await route.request(method, path, data or None, headers, timeout)
        except UserError:
            self._route = None  # another may lead by the next request
            raise

    async def signing_key(self, report: Json) -> tuple[bytes, str]:
        """The master key, empty if the controller takes unsigned calls, and where it is from."""
        controller = report["controller"]
        if not controller["signing"]:
            return b"", "nowhere"
        if given := _given_key():
            return given, KEY_VARIABLE
        if not (controller["signingSecret"] and self.cluster):
            raise UserError(f"the controller takes only signed calls: set {KEY_VARIABLE}")
        secret = Key.parse(controller["signingSecret"])
        try:
            return await self.secret(secret, "secret"), f"Secret {secret}"
        except ApiError as error:
            raise UserError(f"cannot read the signing key, and {KEY_VARIABLE} is not set: {error}") from None

    async def secret(self, key: Key, entry: str) -> bytes:
        data = (await self.api.get(SECRETS.path(*key))).get("data") or {}
        return base64.b64decode(data.get(entry, ""))

    def route_to(self, pod: Key, address: str) -> Route:
        url = f"http://{address}"
        if self.cluster is None or (routes.is_loopback(url) and routes.is_loopback(self.url or self.api.url)):
            return Route(url)  # the local cluster's controller and pods are processes of this machine
        port = address.rpartition(":")[2]
        if not port.isdecimal():
            raise UserError(f"{address!r} is not the address of a pod")
        return Forward(self.api, pod, int(port))

    async def _controller(self) -> Route:
        if self._route is None:
            self._route = Route(self.url) if self.url else await self._leader()
        return self._route

    async def _leader(self) -> Route:
        found = await self._leases()
        held = [(key, lease) for key, lease in found if lease.holder]
        if len(held) > 1:
            places = ", ".join(key.namespace for key, _ in held)
            raise UserError(f"warmpool has a Lease in each of {places}; choose with --controller-namespace")
        if not found:
            where = f"namespace {self.home}" if self.home else "this cluster"
            raise UserError(f"warmpool has no Lease in {where}: it is not installed, or has never started")
        key, lease = (held or found)[0]
        self.home = key.namespace
        if not lease.holder:
            raise Unavailable(f"no controller leads: nobody holds the Lease {key}")
        return self.route_to(Key(self.home, lease.holder.rpartition("_")[0]), lease.address)

    async def _leases(self) -> list[tuple[Key, LeaderLease]]:
        query = {"labelSelector": f"{labels.MANAGED_BY}={labels.WARMPOOL}"}
        try:
            items = await self.api.items(LEASES.path(self.home), query)
        except ApiError as error:
            if error.status != 403 or self.home:
                raise
            self.home = USUAL_HOME  # for someone who may not look in every namespace
            return await self._leases()
        return [(identity(raw)[0], LeaderLease.parse(raw)) for raw in items]


def _given_key() -> bytes:
    return os.fsencode(os.environ.get(KEY_VARIABLE, ""))


def unwatched(report: Json, namespace: str) -> str:
    """A sentence, if the controller does not look at that namespace."""
    controller = report["controller"]
    if not namespace or controller["allNamespaces"] or namespace in controller["namespaces"]:
        return ""
    others = ", ".join(controller["namespaces"])
    return f"warmpool does not watch namespace {namespace}" + f", only {others}" * bool(others)
