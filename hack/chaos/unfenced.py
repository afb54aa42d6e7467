"""`warmpool` with its fence cut out, to show that the chaos test notices.

A new leader then treats a pod that an earlier one held, and did not record, as if it were unused.
"""

import sys
from unittest import mock

from controller.core import pod_actions
from controller.core.pod_state import PodState
from controller.core.state import LeaderState
from shared import labels
from warmpool.__main__ import main

COMMAND = (sys.executable, "-m", "hack.chaos.unfenced")

_fenced = pod_actions._take_over


def _trusting(state: LeaderState, pod: PodState) -> pod_actions.Step | None:
    observed = pod.observed
    if not (pod.used or observed.claimed or observed.loaded) and observed.term not in ("", state.term):
        return pod_actions.Seize({}, {labels.TERM: state.term})
    return _fenced(state, pod)


if __name__ == "__main__":
    with mock.patch.object(pod_actions, "_take_over", _trusting):
        sys.exit(main())
