import contextlib
import io
import time
from types import SimpleNamespace

import orjson
import pytest

from controller.kube.client import MAX_OBJECT_BYTES, MAX_PAGE_BYTES, ApiError, Client, _failure
from tests.unit.virtual_time import on_virtual_time

CHUNK = 1 << 16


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
        yield answer(b'{"kind": "Pod"}')


class Listing(Client):
    """Its API server has objects of these sizes."""

    def __init__(self, sizes):
        self.objects = [f"{number}:".ljust(size, "x") for number, size in enumerate(sizes)]
        self.limits, self.bytes_read = [], []

    @contextlib.asynccontextmanager
    async def open(self, method, path, body, query, *_):
        first, limit = int(query.get("continue", 0)), int(query["limit"])
        token = str(first + limit) if first + limit < len(self.objects) else ""
        page = {"metadata": {"continue": token}, "items": self.objects[first : first + limit]}
        response = answer(orjson.dumps(page))
        self.limits.append(limit)
        try:
            yield response
        finally:
            self.bytes_read.append(response.body.tell())


def answer(body):
    async def iter_any():
        while chunk := response.body.read(CHUNK):
            yield chunk

    response = SimpleNamespace(body=io.BytesIO(body), content=SimpleNamespace(iter_any=iter_any))
    return response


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


@pytest.mark.parametrize("sizes", [[10**6] * 30, [10] * 150 + [10**6] * 30], ids=["first", "later"])
@on_virtual_time
async def test_no_page_is_read_beyond_its_bound(sizes):
    api = Listing(sizes)
    assert await api.items("/configmaps") == api.objects
    assert max(api.bytes_read) <= MAX_PAGE_BYTES + CHUNK
    assert sum(api.bytes_read) < 2 * sum(sizes)


@on_virtual_time
async def test_pages_grow_again_after_large_objects():
    api = Listing([10**6] * 10 + [10] * 500)
    assert await api.items("/configmaps") == api.objects
    assert api.limits[-1] == 100 and len(api.limits) < 20


@on_virtual_time
async def test_one_object_may_be_larger_than_a_page_but_not_endless():
    api = Listing([10, 2 * MAX_PAGE_BYTES, 10])
    assert await api.items("/configmaps") == api.objects
    with pytest.raises(ApiError, match="larger than"):
        await Listing([MAX_OBJECT_BYTES]).items("/configmaps")


@on_virtual_time
async def test_a_deleted_object_that_comes_back_without_a_version_counts_as_gone():
    assert await Busy(0, "").delete("/api/v1/namespaces/n/pods/p") is None
