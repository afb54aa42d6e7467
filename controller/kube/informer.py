"""A cache of slim records, kept current by listing and then watching."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Generic, TypeVar

from controller.kube.client import ApiError, Client
from controller.kube.listeners import Listeners
from controller.kube.misses import Misses
from controller.kube.resources import Resource
from controller.kube.turns import Turns
from shared import logs
from shared.wire import Json
from shared.yielding import SLICE, yielding

log = logs.Log(__name__)

T = TypeVar("T")
Key = tuple[str, str]  # namespace, name

MIN_BACKOFF, MAX_BACKOFF = 0.2, 3.0
PATIENCE = 8  # failed lists of one namespace, after which the others no longer wait for it
MAX_READS = 16  # at once, so that calls for unknown functions cannot flood the API server
MAX_OPENING = 4  # lists and new watches at once. Thousands of TLS handshakes together would all time out.
WATCH_LAG = 0.1  # seconds in which a sound watch reports a write
POLL = 0.005


@dataclass
class _Stream:
    """The watch of one namespace."""

    namespace: str
    version: int = 0  # the cache is whole up to here
    latest: int = 0  # of the last change that we know of, even if the watch has yet to report it
    versions: dict[Key, int] = field(default_factory=dict)  # of its items
    listed: bool = False
    healthy: bool = False
    refused: bool = False  # by RBAC, at the last try
    ahead: set[Key] = field(default_factory=set)  # put there by our own reads and writes during a list
    listing: bool = False
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    start_over: asyncio.Event = field(default_factory=asyncio.Event)


def _key(raw: Json) -> Key:
    return raw["metadata"].get("namespace", ""), raw["metadata"]["name"]


def _version(raw: Json) -> int:
    return int(raw["metadata"]["resourceVersion"])


@dataclass(eq=False)
class Informer(Generic[T]):
    """The namespace "" stands for all namespaces, or for a kind that has none."""

    api: Client
    resource: Resource
    namespaces: Iterable[str]
    parse: Callable[[Json], T]
    _: KW_ONLY
    labels: str = ""
    fields: str = ""
    name: str = ""  # of the only object to watch, in place of `fields`
    watch_seconds: float = 60
    optional: bool = False  # the kind may have no CRD. It then has no items, and is looked for now and then.

    def __post_init__(self) -> None:
        self.items: dict[Key, T] = {}
        self.restarts = 0
        fields = f"metadata.name={self.name}" if self.name else self.fields
        self._query = {"labelSelector": self.labels, "fieldSelector": fields}
        places = {""} if "" in (wanted := set(self.namespaces)) else wanted
        self._streams = {namespace: _Stream(namespace) for namespace in sorted(places)}
        self._listeners: Listeners[[T | None, T | None]] = Listeners()
        # Each change comes as (old, new). An object that is made again under its name is one change.
        self.listening = self._listeners.listening
        self._listed = asyncio.Event()
        self._reads = asyncio.Semaphore(MAX_READS)
        self._opening = Turns(MAX_OPENING)
        self._misses = Misses()

    @property
    def healthy(self) -> bool:
        return all(stream.healthy for stream in self._streams.values())

    def healthy_in(self, namespace: str) -> bool:
        stream = self._stream(namespace)
        return stream is not None and stream.healthy

    def covers(self, namespace: str) -> bool:
        return self._stream(namespace) is not None

    async def synced(self) -> None:
        """Waits for every namespace, except those that cannot be read: they must not stall the others."""
        if self._streams:
            await self._listed.wait()
        for stream in self._streams.values():
            await stream.settled.wait()

    @property
    def latest(self) -> dict[str, int]:
        """For each watched namespace, the resourceVersion of the last change that we know of."""
        return {namespace: stream.latest for namespace, stream in self._streams.items()}

    def note_change(self, raw: Json) -> None:
        if stream := self._stream(_key(raw)[0]):
            stream.latest = max(stream.latest, _version(raw))

    def expect(self, latest: Mapping[str, int]) -> None:
        """Takes note of another cache's `latest`."""
        for namespace, version in latest.items():
            if stream := self._stream(namespace):
                stream.latest = max(stream.latest, version)

    async def catch_up(self) -> None:
        """Waits until the items show every change that we know of. A watch that lags gives way to a list."""
        patience = time.monotonic() + WATCH_LAG
        while self._behind() and time.monotonic() < patience:
            await asyncio.sleep(POLL)
        for stream in self._behind():
            if not stream.listing:
                stream.start_over.set()
        while self._behind():
            await asyncio.sleep(POLL)

    def start_over(self) -> None:
        """Lists everything again, which `synced` then waits for."""
        for stream in self._streams.values():
            stream.healthy = False
            stream.settled.clear()
            stream.start_over.set()

    def _behind(self) -> list[_Stream]:
        return [each for each in self._streams.values() if each.version < each.latest and not each.refused]

    async def read(self, key: Key) -> T | None:
        """Asks the API server itself, and lets the cache profit."""
        async with self._reads:
            raw = await self._find(key)
        return None if raw is None else self.put(raw)

    async def look_for(self, key: Key, uid: str = "") -> None:
        """For an object that the cache lacks: reads it, unless recent reads did not find it either.

        It may have been made since, just before this call. So the watch then gets a moment to report it.
        """

        def missed() -> bool:
            return self._misses.holds(key, uid, time.monotonic(), watched=self.healthy_in(key[0]))

        if not missed():
            async with self._reads:
                if not missed():  # by the reads that this one queued behind
                    if (raw := await self._find(key)) is not None:
                        self.put(raw)
                    if raw is None or uid not in ("", raw["metadata"].get("uid")):
                        self._misses.add(key, uid, time.monotonic())
                    return
        await asyncio.sleep(WATCH_LAG)

    def put(self, raw: Json) -> T:
        """Takes in the answer to a read or write, unless the watch has already passed that point."""
        key, record = _key(raw), self.parse(raw)
        self.note_change(raw)
        stream = self._stream(key[0])
        if stream and _version(raw) > max(stream.version, stream.versions.get(key, 0)):
            if stream.listing:
                stream.ahead.add(key)
            self._set(stream, key, _version(raw), record)
        return record

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for stream in self._streams.values():
                tasks.create_task(self._keep(stream))

    async def _keep(self, stream: _Stream) -> None:
        while True:
            async with asyncio.TaskGroup() as tasks:
                following = tasks.create_task(self._follow(stream))
                await stream.start_over.wait()
                following.cancel()
            stream.start_over.clear()
            stream.listed = False

    def _stream(self, namespace: str) -> _Stream | None:
        return self._streams.get(namespace) or self._streams.get("")

    async def _find(self, key: Key) -> Json | None:
        stream = self._stream(key[0])
        before = stream and stream.version
        raw = await self.api.find(self.resource.path(*key))
        if raw is not None and stream and stream.version == before and key not in self.items:
            if stream.listing:
                stream.ahead.add(key)
            self._take(stream, raw)  # however old it is, no event can have overtaken this answer
        return raw

    async def _follow(self, stream: _Stream) -> None:
        backoff, failures = MIN_BACKOFF, 0
        while True:
            began = time.monotonic()
            try:
                async with contextlib.AsyncExitStack() as stack:
                    async with self._opening.turn():
                        if not stream.listed:
                            await self._list(stream)
                        events = await stack.enter_async_context(self._watch(stream))
                    await self._apply(stream, events)
            except ApiError as error:
                if self.optional and error.status == 404:
                    stream.healthy, stream.listed = True, False
                    stream.settled.set()
                    await asyncio.sleep(self.watch_seconds)
                    continue
                if error.status == 410 and stream.listed:
                    log.debug("watch expired", resource=self.resource.plural, namespace=stream.namespace)
                    stream.healthy = stream.listed = False
                    await asyncio.sleep(MIN_BACKOFF * random.random())
                    continue
                stream.healthy, stream.refused = False, error.status == 403
                self.restarts += 1
                if error.status == 410 or "Too large resource version" in str(error):
                    stream.listed = False
                failures += self._listed.is_set()  # while another namespace could be listed
                if stream.refused or failures >= PATIENCE:
                    stream.settled.set()
                log.warning(
                    "watch failed", resource=self.resource.plural, namespace=stream.namespace, error=error
                )
            if time.monotonic() - began > 1:
                backoff = MIN_BACKOFF
            if not stream.healthy or time.monotonic() - began < 1:
                await asyncio.sleep(backoff * random.uniform(0.5, 1))
                backoff = min(2 * backoff, MAX_BACKOFF)

    async def _list(self, stream: _Stream) -> None:
        """Replaces the namespace's part of the cache, which is how deletions during a gap are noticed."""
        seen: set[Key] = set()
        stream.listing, latest = True, stream.latest
        try:
            async for page in self.api.pages(self.resource.path(stream.namespace), self._query):
                version = _version(page)
                async for raw in yielding(page["items"] or ()):
                    seen.add(key := _key(raw))
                    known = stream.versions.get(key, 0)
                    # Unequal, not newer: an etcd restored from backup takes versions backwards.
                    if _version(raw) != known and not (key in stream.ahead and known > version):
                        self._take(stream, raw)
            for key in [key for key in stream.versions if key not in seen]:
                if not (key in stream.ahead and stream.versions.get(key, 0) > version):
                    self._drop(stream, key)
        finally:
            stream.listing = False
            stream.ahead.clear()
        stream.version, stream.listed = version, True
        if stream.latest == latest:  # known before the list, and yet ahead of it only if etcd was restored
            stream.latest = min(latest, version)
        stream.latest = max([stream.latest, *stream.versions.values()])
        stream.settled.set()
        self._listed.set()

    def _watch(self, stream: _Stream) -> AbstractAsyncContextManager[AsyncIterator[Json]]:
        query = {**self._query, "resourceVersion": str(stream.version)}
        seconds = max(1, round(self.watch_seconds * random.uniform(0.75, 1)))
        return self.api.watch(self.resource.path(stream.namespace), query, seconds)

    async def _apply(self, stream: _Stream, events: AsyncIterator[Json]) -> None:
        stream.healthy, stream.refused = True, False
        pause_at = 0.0
        async for event in events:
            raw = event["object"]
            stream.version = _version(raw)
            if event["type"] == "BOOKMARK":
                continue
            self.note_change(raw)
            known = stream.versions.get(_key(raw), 0)
            if event["type"] == "DELETED" and stream.version >= known:
                self._drop(stream, _key(raw))
            elif stream.version > known:
                self._take(stream, raw)
            if time.monotonic() > pause_at:
                await asyncio.sleep(0)  # a backlog must not starve callers
                pause_at = time.monotonic() + SLICE

    def _take(self, stream: _Stream, raw: Json) -> None:
        try:
            record = self.parse(raw)
        except Exception:  # whatever one object holds, it must not end the watch
            log.exception("unreadable object", resource=self.resource.plural, name="/".join(_key(raw)))
            return
        self._set(stream, _key(raw), _version(raw), record)

    def _set(self, stream: _Stream, key: Key, version: int, new: T) -> None:
        stream.versions[key] = version
        self._misses.discard(key)
        if (old := self.items.get(key)) != new:
            self.items[key] = new
            self._listeners.tell(old, new)

    def _drop(self, stream: _Stream, key: Key) -> None:
        if stream.versions.pop(key, None) is not None:
            self._listeners.tell(self.items.pop(key), None)
