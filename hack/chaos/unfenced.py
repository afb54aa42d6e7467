"""`warmpool` without the fetcher's fence, to show that the chaos test notices.

A leader then tells no fetcher its epoch, and takes it that each would have answered "unused".
"""

import sys
from unittest import mock

from controller.core.pod.holding import FenceReply
from controller.leader.fetchers import Fetchers
from warmpool.__main__ import main

COMMAND = (sys.executable, "-m", "hack.chaos.unfenced")

if __name__ == "__main__":
    with mock.patch.object(Fetchers, "fence", mock.AsyncMock(return_value=FenceReply.UNUSED)):
        sys.exit(main())
