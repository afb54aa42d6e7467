"""`warmpool fetcher`. It runs in every pod, so it does with threads and the standard library's HTTP."""

import gc
import os
import signal
import threading
from collections.abc import Sequence

from fetcher.settings import Settings
from shared import settings, sockets

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
DRAIN = 2  # seconds for the requests under way at the end


def main(argv: Sequence[str]) -> int:
    config = settings.load(Settings, "fetcher", argv)
    # Before the other imports, so that the kubelet's first probe waits for us. The next is a second later.
    ports = sockets.open_port(config.host, config.port)
    gc.disable()  # imports leave little garbage
    from fetcher.listener import Listener, capacity
    from fetcher.server import Server
    from fetcher.threads import Task
    from shared import logs, tracing

    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # for `sigwait`; every later thread inherits it
    logs.configure(config.log_level)
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # our forks export no spans, and must not wait for gRPC
    tracing.configure("warmpool-fetcher")
    os.umask(0o022)  # the runtime may be another user

    log, stop = logs.Log(__name__), threading.Event()
    listener = Listener(ports, Server(config, stop).handle, capacity(config.path("/sys/fs/cgroup")))
    gc.freeze()  # a collection during the one load would walk every imported module
    gc.enable()
    log.info("listening", address=sockets.host_port(config.host, config.port))
    Task(listener.run)
    signal.sigwait(STOP_SIGNALS)
    stop.set()
    listener.drain(DRAIN)
    log.info("stopped")
    return 0
