"""`warmpool` with its fence cut out, to show that the chaos test notices.

A new leader then treats a pod that an earlier one held, and did not record, as if it were unused.
"""

import sys
from unittest import mock

from controller.core import steps
from controller.core.fleet import Fleet
from controller.core.slot import Slot
from shared import labels
from warmpool.__main__ import main

COMMAND = (sys.executable, "-m", "hack.chaos.unfenced")

_fenced = steps._take_over


def _trusting(fleet: Fleet, slot: Slot) -> steps.Step | None:
    pod = slot.pod
    if not (slot.used or pod.claimed or pod.loaded) and pod.term not in ("", fleet.term):
        return steps.Seize({}, {labels.TERM: fleet.term})
    return _fenced(fleet, slot)


if __name__ == "__main__":
    with mock.patch.object(steps, "_take_over", _trusting):
        sys.exit(main())
