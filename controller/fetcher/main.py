"""`warmpool fetcher`."""

import os
from collections.abc import Sequence

from controller.fetcher.settings import Settings
from shared import settings, sockets


def main(argv: Sequence[str]) -> int:
    config = settings.load(Settings, "fetcher", argv)
    # Before the slow imports, so that the kubelet's first probe waits for us. The next is a second later.
    opened = sockets.open_port(config.host, config.port)
    from controller.fetcher import server
    from shared import serving, tracing

    tracing.configure("warmpool-fetcher")
    os.umask(0o022)  # the runtime may be another user
    return serving.run(config, lambda stop: server.serve(config, opened, stop))
