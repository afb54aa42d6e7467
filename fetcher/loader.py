"""Loads a function: at most one in the pod's life, unless the Environment is `infinite`.

Everything is fetched before anything is put in place. So a failed fetch leaves the pod unused, and
from the first file in place the pod counts as loaded, whatever the runtime then says.

One lock covers the fence and the admission of a load. So a pod that tells a leader that it is unused
takes no load of an earlier one.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from fetcher import mounts, threads, volumes
from fetcher.bundle import Bundle, over_budget
from fetcher.bundler import Bundler
from fetcher.cluster import Cluster
from fetcher.order import FenceOrder, Mount, Order, PruneOrder, Reference, StageOrder
from fetcher.runtime import Runtime
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.staging import Staging
from shared import tracing
from shared.errors import Refusal

LOADS_AT_ONCE, MAX_LOADS = 16, 2048  # in an `infinite` pod; the rest of them wait their turn
READS_AT_ONCE = 4  # of one load's Secrets and ConfigMaps
RECENT = 10  # seconds for which /prune spares a finished load, which its `keep` list may predate

_USED = "this pod already has a function"


class Loader:
    def __init__(self, settings: Settings, cluster: Cluster, runtime: Runtime) -> None:
        self._settings = settings
        self._cluster = cluster
        self._runtime = runtime
        self._bundler = Bundler(settings, cluster)
        self._turns = threads.Turns(LOADS_AT_ONCE)
        self._lock = threading.Lock()  # over all that follows
        self._volumes = volumes.Volumes(settings)
        self._staging: Staging | None = None
        self._loading: list[str] = []  # the filenames of the loads under way
        self._finished = dict.fromkeys(self._volumes.filenames(), time.monotonic())

    @property
    def used(self) -> bool:
        return bool(self._loading) or self._volumes.loaded

    def fence(self, order: FenceOrder) -> bool:
        """Refuses every earlier epoch from now on. Gives whether the pod is used."""
        self._check_pod(order.pod_uid)
        with self._lock:
            self._check_epoch(order.epoch)
            if order.epoch > self._volumes.epoch:
                self._volumes.keep_epoch(order.epoch)
            return self.used

    def load(self, scope: Scope, order: Order) -> None:
        self._check_pod(order.pod_uid)
        if self._settings.multiple_functions and (order.state_token or any(m.chosen for m in order.mounts)):
            raise Refusal(400, "functions that share an `infinite` pod can have no mountPath and no state")
        with self._admitted(order) as staging, self._turns.take(scope):
            with tracing.span("fetch"):
                self._install(scope, order, staging)
            with tracing.span("load"):
                self._runtime.load(scope, order, self._volumes.visible / order.filename)

    def stage(self, order: StageOrder) -> None:
        self._check_pod(order.pod_uid)
        with self._lock:
            self._check_epoch(order.epoch)
            staging = self._staging = self._staging_for(order)
        staging.wait()
        with self._lock:
            if self.used:
                raise Refusal(409, _USED)
            if self._staging is not staging:
                raise Refusal(502, "another archive took its place")
            if staging.bundle.size <= order.budget:
                return
            self._staging = None  # it was staged under a larger budget
        staging.remove()
        raise over_budget(order.budget)

    def prune(self, order: PruneOrder, now: float) -> int:
        """Removes the code of the loads that are not to be kept. Gives how many were too recent for that."""
        self._check_pod(order.pod_uid)
        if not self._settings.multiple_functions:
            raise Refusal(400, "only a pod of an `infinite` Environment is pruned")
        withdrawn: list[Path] = []
        with self._lock:
            self._check_epoch(order.epoch)
            recent = {*self._loading, *(name for name, at in self._finished.items() if now - at < RECENT)}
            for filename in self._finished.keys() - order.keep - recent:
                withdrawn += self._volumes.withdraw(filename)
                del self._finished[filename]
        volumes.remove(*withdrawn)
        return len(recent - order.keep)

    def _check_pod(self, uid: str | None) -> None:
        if self._settings.pod_uid and uid not in (None, self._settings.pod_uid):
            raise Refusal(409, "this address now belongs to another pod")

    def _check_epoch(self, epoch: int) -> None:
        """An order with none is from a controller of release 0.1.0, as after a rollback."""
        if 0 < epoch < self._volumes.epoch:
            raise Refusal(409, f"epoch {epoch} is over: this pod has accepted epoch {self._volumes.epoch}")

    def _staging_for(self, order: StageOrder) -> Staging:
        if self.used:
            raise Refusal(409, _USED)
        if not self._volumes.private:
            raise Refusal(413, "this pod has no room for staging that is hidden from its runtime")
        if self._staging and self._staging.holds(order.archive, order.keep_archive):
            return self._staging
        if self._staging:
            self._staging.cancel(Refusal(502, "another archive took its place"))
        bundle = Bundle(self._volumes.scratch(), order.budget)
        return Staging(order, bundle, self._bundler, self._settings.load_timeout, self._staging)

    @contextlib.contextmanager
    def _admitted(self, order: Order) -> Iterator[Staging | None]:
        """Counts the load as under way, and gives what is staged if that is its archive."""
        with self._lock:
            self._check_epoch(order.epoch)
            if self.used and not self._settings.multiple_functions:
                raise Refusal(409, _USED)
            if len(self._loading) >= MAX_LOADS:
                raise Refusal(502, f"this pod is already loading {MAX_LOADS} functions")
            self._loading.append(order.filename)
            staging, self._staging = self._staging, None
        try:
            useful = staging and staging.holds(order.source, order.keep_archive)
            if staging and not useful:
                staging.cancel(Refusal(409, _USED))
            yield staging if useful else None
        finally:
            with self._lock:
                self._loading.remove(order.filename)
                if order.filename in self._finished:
                    self._finished[order.filename] = time.monotonic()
            if staging:  # only now, so that the load had the disk and the cores to itself
                staging.cancel(Refusal(409, _USED))
                staging.remove_later()

    def _install(self, scope: Scope, order: Order, staging: Staging | None) -> None:
        bundle = fresh = Bundle(self._volumes.scratch())
        contents: dict[Mount, dict[str, bytes]] = {mount: {} for mount in order.mounts}
        replaced: list[Path] = []

        def fetch() -> None:
            nonlocal bundle
            if staging and staging.take_over(scope):
                bundle = staging.bundle
                return
            source = order.source
            archive = self._cluster.archive(scope, source) if isinstance(source, Reference) else source
            self._bundler.fill(scope, fresh, archive, order.keep_archive)

        try:
            threads.together(scope, fetch, *self._readers(scope, contents))
            folders = mounts.lay_out(contents)
            with self._lock:
                replaced = self._volumes.withdraw(order.filename)  # an earlier try, in an `infinite` pod
                self._finished[order.filename] = time.monotonic()
                self._volumes.place(order.filename, bundle.file, bundle.unpacked, folders, order.state_token)
        finally:
            fresh.remove()
            volumes.remove(*replaced)

    def _readers(self, scope: Scope, contents: dict[Mount, dict[str, bytes]]) -> list[Callable[[], None]]:
        """Calls that, side by side, fill in the keys. An object at two paths is read once."""
        objects: dict[str, list[Mount]] = {}
        for mount in contents:
            objects.setdefault(str(mount), []).append(mount)
        waiting = iter(objects.values())

        def read() -> None:
            for places in waiting:
                keys = self._cluster.secret if places[0].kind == "Secret" else self._cluster.config_map
                contents.update(dict.fromkeys(places, keys(scope, places[0].reference)))

        return [read] * min(len(objects), READS_AT_ONCE)
