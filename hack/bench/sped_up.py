"""`warmpool` with the times that `--keep-warm` goes by divided by `SPEED`."""

import sys

from controller.core.function import keep, keep_warm, rhythm, schedule
from warmpool.__main__ import main

SPEED = 20
COMMAND = (sys.executable, "-m", "hack.bench.sped_up")

if __name__ == "__main__":
    keep.LINGER /= SPEED
    keep_warm.HORIZON /= SPEED
    rhythm.SLACK /= SPEED
    schedule.MARGIN /= SPEED
    sys.exit(main())
