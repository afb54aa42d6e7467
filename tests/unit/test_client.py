import contextlib
import time

import pytest

from controller.kube.client import ApiError, Client, _failure
from tests.unit.virtual_time import on_virtual_time


class Busy(Client):
    """Its API server answers 429 so many times."""

    def __init__(self, refusals, retry_after):
        self.refusals, self.retry_after = refusals, retry_after
        self.began, self.asked_at = time.monotonic(), []

    @contextlib.asynccontextmanager
    async def open(self, *_):
        self.asked_at.append(time.monotonic() - self.began)
        if len(self.asked_at) <= self.refusals:
            raise _failure(429, b'{"message": "too many requests"}', self.retry_after)
        yield self

    async def read(self):
        return b'{"kind": "Pod"}'


@on_virtual_time
async def test_a_429_is_sent_again_after_the_pause_that_it_names():
    api = Busy(2, "3")
    assert await api.get("/pod") == {"kind": "Pod"}
    assert api.asked_at == [0, 3, 6]


@pytest.mark.parametrize(("retry_after", "asked_at"), [("4", [0, 4, 8]), ("60", [0]), ("", [0])])
@on_virtual_time
async def test_it_fails_if_no_pause_is_named_or_the_timeout_would_pass(retry_after, asked_at):
    api = Busy(99, retry_after)
    with pytest.raises(ApiError, match="too many requests"):
        await api.get("/pod")
    assert api.asked_at == asked_at
