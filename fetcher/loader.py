"""Loads a function: at most one in the pod's life, unless the Environment is `infinite`.

Everything is fetched before anything is put in place. So a failed fetch leaves the pod unused, and
from the first file in place the pod counts as loaded, whatever the runtime then says.

One lock covers the fence and the admission of a load. So a pod that tells a leader that it is unused
takes no load of an earlier one. The loads of one function run in the order of their admission, so a former
leader's cannot overwrite a later one.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, assert_never

import orjson

from fetcher import abandoned, archives, bundler, folders, hindsight, threads, volumes
from fetcher.archives import Archive, Image
from fetcher.bundle import Bundle
from fetcher.cluster import Cluster
from fetcher.mounts import Mounts
from fetcher.runtime import Runtime
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.staging import Staging
from shared import tracing
from shared.errors import POD_FAULTS, Refusal
from shared.protocol import (
    Addressee,
    Fence,
    Fenced,
    Fetched,
    Inspect,
    Load,
    Order,
    Prune,
    Pruned,
    Reply,
    Stage,
)

LOADS_AT_ONCE, MAX_LOADS = 16, 2048  # in an `infinite` pod; the rest of them wait their turn
RECENT = 10  # seconds for which /prune spares a finished load, which its `keep` list may predate
CONTENT_DIGITS = 16

_USED = "this pod already has a function"
_REPLACED = "another archive took its place"


class _Loading(NamedTuple):
    filename: str
    function: str
    first: threading.Event  # set when no earlier load of its function is left


class Loader:
    def __init__(self, settings: Settings, cluster: Cluster, runtime: Runtime) -> None:
        self._settings = settings
        self._cluster = cluster
        self._runtime = runtime
        self._turns = threads.Turns(LOADS_AT_ONCE)
        self._lock = threading.Lock()  # over all that follows
        self._volumes = volumes.Volumes(settings)
        self._staging: Staging | None = None
        self._loading: list[_Loading] = []  # under way, oldest first
        self._finished = dict.fromkeys(self._volumes.filenames(), time.monotonic())

    @property
    def used(self) -> bool:
        return bool(self._loading) or self._volumes.loaded

    def obey(self, order: Order, watched: Callable[[float], Scope], host: str) -> Reply | None:
        """`watched` gives a scope that ends after so many seconds, or when the caller leaves.

        `host` is the address that the order came to, and so the one that calls come to.
        """
        if order.to and self._settings.pod_uid not in ("", order.to.pod_uid):
            raise Refusal(409, "this address now belongs to another pod")
        match order:
            case Load():
                self._runtime.check_listens_on(host)
                limit = self._settings.load_timeout
                fetched = self._load(watched(min(order.timeout or limit, limit)), order)
                return fetched if order.to else None
            case Stage():
                self._stage(order)
            case Prune():
                return self.prune(order, time.monotonic())
            case Fence():
                return self._fence(order)
            case Inspect():
                return abandoned.inspect(host, self._settings.runtime_port)
            case _:
                assert_never(order)
        return None

    def _fence(self, order: Fence) -> Fenced:
        with self._lock:
            self._check_epoch(order.to)
            if order.to.epoch > self._volumes.epoch:
                self._volumes.keep_epoch(order.to.epoch)
            return Fenced(self.used)

    def _load(self, scope: Scope, order: Load) -> Fetched:
        has_paths = any(mount.path for mount in order.secrets + order.config_maps)
        if self._settings.multiple_functions and (order.state_token or has_paths):
            raise Refusal(400, "functions that share an `infinite` pod can have no mountPath and no state")
        archive = archives.parse(order.archive) if order.archive else None
        with self._admitted(scope, order, archive) as staging, self._turns.take(scope):
            with tracing.span("fetch"):
                bundle = self._install(scope, order, archive, staging)
            with tracing.span("load"):
                code, python = self._volumes.visible / order.filename, bundle.bytecode.python
                shipped = hindsight.cached(code) if python else set()
                try:
                    self._runtime.load(scope, order, code)
                except Refusal as refusal:
                    mistake = hindsight.likely_mistake(code, str(order.runtime.get("functionName")))
                    if not mistake or refusal.status in POD_FAULTS or order.keep_archive:
                        raise
                    raise Refusal(refusal.status, f"{mistake}; {refusal}") from None
        other = hindsight.other_python(hindsight.cached(code) - shipped, python) if python else ""
        return Fetched(bundle.content[:CONTENT_DIGITS], bundle.bytecode._replace(runtime=other))

    def _stage(self, order: Stage) -> None:
        archive = archives.parse(order.archive)
        with self._lock:
            self._check_epoch(order.to)
            if self.used:
                raise Refusal(409, _USED)
            if not self._volumes.private:
                raise Refusal(413, "this pod has no room for staging that is hidden from its runtime")
            if not ((staging := self._staging) and staging.holds(archive, order.keep_archive)):
                if staging:
                    staging.cancel(Refusal(502, _REPLACED))
                bundle = Bundle(self._settings, self._volumes.scratch(), order.budget)
                staging = self._staging = Staging(archive, order.keep_archive, bundle, self._cluster, staging)
        staging.wait()
        with self._lock:
            if self._staging is not staging:
                raise Refusal(409, _USED) if self.used else Refusal(502, _REPLACED)
            if staging.bundle.size <= order.budget:
                return
            self._staging = None  # it was staged under a larger budget
        staging.remove()
        staging.bundle.check_fits(order.budget)

    def prune(self, order: Prune, now: float) -> Pruned:
        if not self._settings.multiple_functions:
            raise Refusal(400, "only a pod of an `infinite` Environment is pruned")
        withdrawn: list[Path] = []
        with self._lock:
            self._check_epoch(order.to)
            recent = {name for name, at in self._finished.items() if now - at < RECENT}
            recent |= {loading.filename for loading in self._loading}
            for filename in self._finished.keys() - order.keep - recent:
                withdrawn += self._volumes.withdraw(filename)
                del self._finished[filename]
        folders.discard(withdrawn)
        return Pruned(len(recent - order.keep))

    def _check_epoch(self, to: Addressee | None) -> None:
        """Fission's own orders have none."""
        if to and not to.epoch:
            raise Refusal(400, "the order has no epoch")
        if to and to.epoch < self._volumes.epoch:
            raise Refusal(409, f"epoch {to.epoch} is over: this pod has accepted epoch {self._volumes.epoch}")

    @contextlib.contextmanager
    def _admitted(
        self, scope: Scope, order: Load, archive: Archive | Image | None
    ) -> Iterator[Staging | None]:
        """Counts it as under way, waits for its function's earlier ones, and gives what is staged for it."""
        loading = _Loading(order.filename, order.function, threading.Event())
        with self._lock:
            self._check_epoch(order.to)
            if self.used and not self._settings.multiple_functions:
                raise Refusal(409, _USED)
            if len(self._loading) >= MAX_LOADS:
                raise Refusal(502, f"this pod is already loading {MAX_LOADS} functions")
            self._loading.append(loading)
            self._start_first(loading.function)
            staging, self._staging = self._staging, None
        try:
            useful = staging and staging.holds(archive, order.keep_archive)
            if staging and not useful:
                staging.cancel(Refusal(409, _USED))
            with scope.waking(loading.first.set):
                loading.first.wait()
            yield staging if useful else None
        finally:
            with self._lock:
                self._loading.remove(loading)
                self._start_first(loading.function)
                if order.filename in self._finished:
                    self._finished[order.filename] = time.monotonic()
            if staging:  # only now, so that the load had the disk and the cores to itself
                staging.cancel(Refusal(409, _USED))
                staging.remove_later()

    def _start_first(self, function: str) -> None:
        if oldest := next((loading for loading in self._loading if loading.function == function), None):
            oldest.first.set()

    def _install(
        self, scope: Scope, order: Load, archive: Archive | Image | None, staging: Staging | None
    ) -> Bundle:
        bundle = fresh = Bundle(self._settings, self._volumes.scratch())
        mounts = Mounts(order, self._settings)
        token = orjson.dumps(order.state_token) if order.state_token else b""
        replaced: list[Path] = []

        def fetch() -> None:
            nonlocal bundle
            if staging and staging.take_over(scope):
                bundle = staging.bundle
                return
            package = order.package.within(self._settings.pod_namespace)
            source = archive or archives.parse(self._cluster.archive(scope, package))
            bundler.fill(scope, fresh, source, order.keep_archive, self._cluster)

        try:
            threads.together(scope, fetch, *mounts.readers(scope, self._cluster))
            files = mounts.lay_out()
            with self._lock:
                replaced = self._volumes.withdraw(order.filename)  # an earlier try, in an `infinite` pod
                self._finished[order.filename] = time.monotonic()
                self._volumes.place(order.filename, bundle, files, token)
        finally:
            fresh.remove()
            folders.discard(replaced)
        return bundle
