"""`warmpool` with its fence cut out, to show that the chaos test notices.

A new leader then treats a pod that an earlier one held, and did not record, as if it were unused.
"""

import sys
from unittest import mock

from controller.core.pod_state import Phase, PodState
from controller.records import Pod
from warmpool.__main__ import main

COMMAND = (sys.executable, "-m", "hack.chaos.unfenced")

_observe = PodState.observe


def _trusting(pod: PodState, observed: Pod, our_term: str, now: float) -> None:
    unrecorded = pod.phase is Phase.NEW and not (observed.claimed or observed.loaded)
    _observe(pod, observed, observed.term if unrecorded else our_term, now)


if __name__ == "__main__":
    with mock.patch.object(PodState, "observe", _trusting):
        sys.exit(main())
