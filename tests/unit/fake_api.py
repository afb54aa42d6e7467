"""An API server in memory for one kind of object, and connections to it that can fail one by one."""

import asyncio
import contextlib
import time
from types import SimpleNamespace

from controller.kube.client import ApiError, Conflict
from controller.kube.informer import Informer
from controller.kube.resources import LEASES, PODS
from controller.records import LeaderLease
from controller.settings import Settings
from shared import settings
from tests.unit.virtual_time import start

PAGE_SIZE = 2
UNREACHABLE = ApiError(0, "cannot reach the API server")


class Server:
    def __init__(self):
        self.objects = {}  # by (namespace, name)
        self.version = 1
        self.events = []
        self.oldest = 0  # a watch from before this version has expired

    def write(self, name, namespace="ns", *, metadata=None, **fields):
        kind = "MODIFIED" if (namespace, name) in self.objects else "ADDED"
        raw = {**fields, "metadata": {**(metadata or {}), "name": name, "namespace": namespace}}
        self.objects[namespace, name] = self._record(kind, raw)
        return self.objects[namespace, name]

    def delete(self, name, namespace="ns"):
        self._record("DELETED", self.objects.pop((namespace, name)))

    def bookmark(self):
        self._record("BOOKMARK", {"metadata": {}})

    def compact(self):
        self.oldest = self.version

    def _record(self, kind, raw):
        self.version += 1
        raw = {**raw, "metadata": {**raw["metadata"], "resourceVersion": str(self.version)}}
        self.events.append({"type": kind, "object": raw})
        return raw


class Connection:
    """Stands in for `Client`. A watch delivers an event within `WATCH_LAG` seconds."""

    WATCH_LAG = 0.05

    def __init__(self, server):
        self.server = server
        self.requests = []  # (verb, time)
        self.error = None  # of every request and running watch
        self.errors_in = {}  # the same, by namespace
        self.stalled = False  # watches stay open and deliver nothing
        self.latency = 0.001  # of each reply, after the server has acted
        self.lose_replies = 0  # of so many writes

    def times(self, verb):
        return [at for asked, at in self.requests if asked == verb]

    async def find(self, path):
        found = self.server.objects.get(self._begin("GET", path))
        await asyncio.sleep(self.latency)
        return found

    async def request(self, method, path, body, timeout):
        """A write. As for a Lease, a PUT makes the object if it is missing."""
        namespace, _ = self._begin(method, path)
        metadata = body["metadata"]
        old = self.server.objects.get((namespace, metadata["name"]))
        if old and (method == "POST" or old["metadata"]["resourceVersion"] != metadata["resourceVersion"]):
            await asyncio.sleep(self.latency)
            raise Conflict(409, "the object has been modified")
        written = self.server.write(metadata["name"], namespace, **body)
        if self.lose_replies:
            self.lose_replies -= 1
            await asyncio.sleep(timeout)
            raise UNREACHABLE
        await asyncio.sleep(self.latency)
        return written

    async def pages(self, path, query):
        namespace, _ = self._begin("LIST", path)
        items = [raw for key, raw in sorted(self.server.objects.items()) if namespace in ("", key[0])]
        metadata = {"resourceVersion": str(self.server.version)}
        for first in range(0, len(items) or 1, PAGE_SIZE):
            await asyncio.sleep(self.latency)
            self._check(namespace)
            yield {"metadata": metadata, "items": items[first : first + PAGE_SIZE] or None}

    @contextlib.asynccontextmanager
    async def watch(self, path, query, seconds):
        namespace, _ = self._begin("WATCH", path)
        yield self._events(namespace, int(query["resourceVersion"]), time.monotonic() + seconds)

    async def _events(self, namespace, version, end):
        if version < self.server.oldest:
            raise ApiError(410, "too old resource version")
        if version > self.server.version:
            raise ApiError(504, "Too large resource version")
        while time.monotonic() < end:
            self._check(namespace)
            for event in [] if self.stalled else list(self.server.events):
                metadata = event["object"]["metadata"]
                if int(metadata["resourceVersion"]) > version:
                    version = int(metadata["resourceVersion"])
                    if namespace in ("", metadata.get("namespace", namespace)):
                        yield event
            await asyncio.sleep(self.WATCH_LAG)

    def _begin(self, verb, path):
        """The namespace and the name in the path."""
        namespace, _, name, *_ = [*path.partition("/namespaces/")[2].split("/"), "", ""]
        self.requests.append((verb, time.monotonic()))
        self._check(namespace)
        return namespace, name

    def _check(self, namespace):
        if error := self.error or self.errors_in.get(namespace):
            raise error.with_traceback(None)


def lease_caches(server, name, host, *flags):
    """As much of one controller's `Caches` as an election needs, with its watch running."""
    own = ["--namespace=ns", f"--pod-name={name}", f"--advertise-host={host}"]
    api = Connection(server)
    lease = Informer(api, LEASES, ["ns"], LeaderLease.parse)
    start(lease.run())
    chosen = settings.load(Settings, "", [*own, *flags], {})
    return SimpleNamespace(api=api, lease=lease, pods=Informer(api, PODS, [], dict), settings=chosen)
