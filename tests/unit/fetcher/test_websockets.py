import queue
import threading

from fetcher import websockets
from fetcher.settings import Settings


class SlowCluster:
    def __init__(self):
        self.back = threading.Event()
        self.written = queue.Queue()

    def create_event(self, scope, event, pauses):
        if event["reason"] == "WsConnectionStarted":
            self.back.wait()
        self.written.put_nowait(event["reason"])


def test_reports_outlast_their_callers_and_keep_their_order():
    cluster = SlowCluster()
    reporter = websockets.Reporter(Settings(), cluster)
    reporter.report("start")
    reporter.report("end")
    assert cluster.written.empty()
    cluster.back.set()
    assert [cluster.written.get() for _ in range(2)] == ["WsConnectionStarted", "NoActiveConnections"]


def test_the_event_is_named_for_its_pod_and_moment():
    event = websockets.event(Settings(pod_name="pool.a", pod_uid="u"), "end", 0x174E1628125BB4C9)
    assert event["metadata"]["name"] == "pool.a.174e1628125bb4c9"
    assert event["firstTimestamp"] == "2023-03-20T09:21:12Z"
