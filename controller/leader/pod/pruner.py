"""Has the fetcher of a shared pod remove the code that no function in it needs any more."""

from controller.core.pod.occupancy import Shared
from controller.core.pod.state import PodState
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.leader.fetchers import NoAnswer
from controller.leader.pod.orders import shared_filename
from shared import logs, protocol

log = logs.Log(__name__)

EVERY = 12.0  # the fetcher spares what it has loaded in the last 10 s, since our list may be that old
TIMEOUT = 60.0


class Pruner:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue: WorkQueue[str] = WorkQueue(
            "prune", self._prune, subject=context.state.pod_key, workers=2, gate=context.gate
        )
        self._pruned: dict[str, int] = {}  # by the pod's UID: its `removals` when that was last done
        self.run = self._queue.run

    def pod_changed(self, pod: PodState) -> None:
        uid = pod.observed.uid
        if not (shared := _prunable(pod)):
            self._pruned.pop(uid, None)
        elif self._pruned.get(uid) != shared.removals:
            self._queue.add_after(uid, EVERY)

    async def _prune(self, uid: str) -> None:
        pod, fetchers, now = self._context.state.pods.get(uid), self._context.fetchers, self._context.clock()
        if not (pod and (shared := _prunable(pod))):
            return
        if now >= pod.work.keep_until:  # else calls may run that an earlier leader let in, in unknown code
            keep = frozenset(
                shared_filename(record.uid, record.revision) for record in shared.code_in_use(now)
            )
            removals, lingering = shared.removals, bool(shared.older_code)
            try:
                status, text = await fetchers.send(
                    pod, protocol.Prune(fetchers.addressee(pod), keep), TIMEOUT
                )
            except (NoAnswer, TimeoutError) as error:
                log.warning("cannot prune a shared pod", pod=str(pod.observed.key), error=error)
            else:
                if status == 200 and not (lingering or protocol.Pruned.read(text.encode()).spared):
                    self._pruned[uid] = removals
        self.pod_changed(pod)


def _prunable(pod: PodState) -> Shared | None:
    """At version 1, every load has the same file."""
    able = (
        pod.takes_loads and pod.observed.builtin_fetcher and pod.environment and pod.environment.version > 1
    )
    return pod.occupancy if able and isinstance(pod.occupancy, Shared) else None
