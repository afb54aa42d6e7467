"""An archive that is prepared ahead of any call, on its own thread and whoever still waits for it."""

import contextlib
import threading
import time

from fetcher import bundler
from fetcher.archives import Archive, Image
from fetcher.bundle import Bundle
from fetcher.cluster import Cluster
from fetcher.scope import Scope
from fetcher.threads import Task
from shared.errors import Refusal


class Staging:
    def __init__(
        self,
        archive: Archive | Image,
        keep: bool,
        bundle: Bundle,
        cluster: Cluster,
        replaced: "Staging | None",
    ) -> None:
        self.bundle = bundle
        self._archive, self._keep_archive = archive, keep
        self._scope = Scope(bundle.settings.load_timeout)
        self._cancelled = False
        self._task = Task(lambda: self._run(cluster, replaced))

    def holds(self, archive: Archive | Image | None, keep_archive: bool) -> bool:
        """Whether it has, or is about to have, just that."""
        same = (archive, keep_archive) == (self._archive, self._keep_archive)
        return same and not (self._scope.error or self._stalled)

    @property
    def _stalled(self) -> bool:
        return not self._task.done.is_set() and time.monotonic() > self.bundle.stalls_at

    def wait(self) -> None:
        self._task.join()

    def take_over(self, scope: Scope) -> bool:
        """Has it finish at full speed, for a load that ends with `scope`. False if it fails or stalls."""
        self.bundle.urgent.set()
        with scope.waking(lambda: self.cancel(Refusal(409, "a load took the archive over, and ended"))):
            while not self._task.done.wait(0.1):
                if self._stalled:
                    self.cancel(Refusal(502, "the download stalled, and a load began it anew"))
                    return False
        return not self._task.error

    def cancel(self, reason: Refusal) -> None:
        """The caller must then have it removed."""
        self._cancelled = True
        self._scope.cancel(reason)

    def remove(self) -> None:
        self._task.done.wait()
        self.bundle.remove()

    def remove_later(self) -> None:
        with contextlib.suppress(OSError):  # with no thread to be had, the files just stay out of sight
            Task(self.remove, low_priority=True)

    def _run(self, cluster: Cluster, replaced: "Staging | None") -> None:
        timer = threading.Timer(min(self._scope.remaining, threading.TIMEOUT_MAX), self._scope.expire)
        try:
            Task(timer.run)
            if replaced:  # first, since the two together may be past the budget, unless a caller waits
                removal = Task(replaced.remove, low_priority=True)
                while not (self.bundle.urgent.is_set() or removal.done.wait(0.01)):
                    self._scope.check()
            bundler.fill(self._scope, self.bundle, self._archive, self._keep_archive, cluster)
        except Exception as error:
            self._scope.cancel(error)
            if not self._cancelled:  # else the files can wait, and a load may need the disk and the cores
                self.bundle.remove()
            raise
        finally:
            timer.cancel()
