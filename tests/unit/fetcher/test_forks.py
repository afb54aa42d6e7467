import os
import signal
import threading
from pathlib import Path

import pytest

from fetcher import forks, unzip
from fetcher.scope import Scope
from hack.process import free_port
from shared.errors import Refusal
from tests.unit.fetcher.rig import order, tree, zipped

PARENT = os.getpid()
MANY = zipped(*((str(number), str(number)) for number in range(1000)))


def test_each_copy_runs_with_only_the_files_that_it_is_given(tmp_path):
    with (tmp_path / "given").open("w") as given, (tmp_path / "other").open("w") as other:

        def call():
            has = [Path(f"/proc/self/fd/{file.fileno()}").exists() for file in (given, other)]
            (tmp_path / f"{os.getpid()}.seen").write_text(str(has))

        assert forks.together(Scope(60), call, 2, threading.Semaphore(2), [given.fileno()])
    assert sorted(path.read_text() for path in tmp_path.glob("*.seen")) == [
        *["[True, False]"] * 2,
        "[True, True]",
    ]


def test_a_cancelled_scope_ends_the_copies():
    scope = Scope(60)
    with pytest.raises(Refusal, match="left"):
        forks.together(
            scope,
            lambda: scope.cancel(Refusal(408, "left")) if os.getpid() == PARENT else signal.pause(),
            2,
            threading.Semaphore(2),
            [],
        )


def test_what_a_killed_copy_had_taken_is_written_all_the_same(unpack, monkeypatch):
    work = unzip._Extraction._work

    def dying(self):
        if os.getpid() != PARENT:
            self._take(1)
            os.kill(os.getpid(), signal.SIGKILL)
        while self._take(0) < 3:  # until each copy has taken a batch
            pass
        yield from work(self)

    monkeypatch.setattr(unzip._Extraction, "_work", dying)
    assert len(tree(unpack(MANY))) == 1000


async def test_a_zip_is_shared_out_while_spans_go_by_grpc(rig):
    endpoint = f"http://127.0.0.1:{free_port()}"
    await rig.start(
        WARMPOOL_MULTIPLE_FUNCTIONS="true",
        OTEL_EXPORTER_OTLP_ENDPOINT=endpoint,
        OTEL_EXPORTER_OTLP_TIMEOUT="1",
        OTEL_BSP_SCHEDULE_DELAY="1",
    )
    rig.replies = [MANY]
    for _ in range(3):
        assert await rig.specialize(order({"url": rig.peer})) == (200, "")
        assert len(tree(rig.code)) == 1000
