"""Has the fetcher of a shared pod remove the code that no function in it needs any more."""

import time

import aiohttp
import orjson

from controller.core.pod_state import Phase, PodState
from controller.core.state import LeaderState
from controller.kube.workqueue import Gate, WorkQueue
from controller.leader.pod.fetchers import Fetchers
from controller.leader.pod.orders import shared_filename
from shared import logs

log = logs.Log(__name__)

EVERY = 12.0  # the fetcher spares what it has loaded in the last 10 s, since our list may be that old
TIMEOUT = 60.0


class Pruner:
    def __init__(self, state: LeaderState, fetchers: Fetchers, gate: Gate) -> None:
        self._state = state
        self._fetchers = fetchers
        self._queue: WorkQueue[str] = WorkQueue(
            "prune", self._prune, subject=state.pod_key, workers=2, gate=gate
        )
        self._pruned: dict[str, int] = {}  # by the pod's UID: its `removals` when that was last done
        self.run = self._queue.run

    def pod_changed(self, pod: PodState) -> None:
        uid = pod.observed.uid
        if pod.phase is not Phase.SHARED:
            self._pruned.pop(uid, None)
        elif pod.observed.builtin_fetcher and self._pruned.get(uid) != pod.removals:
            self._queue.add_after(uid, EVERY)

    async def _prune(self, uid: str) -> None:
        pod = self._state.pods.get(uid)
        if not (pod and pod.phase is Phase.SHARED and pod.environment and pod.environment.version > 1):
            return  # at version 1, every load has the same file
        if (in_use := pod.code_in_use(time.monotonic())) is None:
            self._queue.add_after(uid, EVERY)
            return
        removals, lingering = pod.removals, bool(pod.superseded)
        keep = [shared_filename(record.uid, record.revision) for record in in_use]
        try:
            reply = await self._fetchers.post(
                pod, "/prune", {"podUID": uid, "epoch": self._fetchers.epoch, "keep": keep}, TIMEOUT
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            log.warning("cannot prune a shared pod", pod=str(pod.observed.key), error=error)
        else:
            unfinished = reply.status >= 500 or (reply.status == 200 and orjson.loads(reply.text)["spared"])
            # A 4xx counts as done too: release 0.1.0's fetcher has no /prune, so a retry is pointless.
            if not (unfinished or lingering):
                self._pruned[uid] = removals
        self.pod_changed(pod)
