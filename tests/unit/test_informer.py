"""The informer's cache ends up as the API server has it, and never goes back, whatever the watch does."""

import asyncio
import itertools
import time

import pytest

from controller.kube.client import ApiError
from controller.kube.informer import MAX_READS, Informer
from controller.kube.misses import MAX_MISSES, TRIES
from controller.kube.resources import CONFIG_MAPS
from tests.unit.fake_api import UNREACHABLE, Connection, Server
from tests.unit.virtual_time import on_virtual_time, settle, start, until


class Cache:
    """An informer whose record of an object is its `value`."""

    def __init__(self, server, namespaces=("ns",)):
        self.api = Connection(server)
        self.informer = Informer(self.api, CONFIG_MAPS, namespaces, lambda raw: raw["value"])
        self.changes = []  # (old, new)
        start(self._run())

    async def _run(self):
        with self.informer.listening(lambda old, new: self.changes.append((old, new))):
            await self.informer.run()

    @property
    def values(self):
        return {name: value for (_, name), value in self.informer.items.items()}

    async def cut(self):
        self.api.error = UNREACHABLE
        await until(lambda: not self.informer.healthy)

    async def reconnect(self):
        self.api.error = None
        await asyncio.sleep(10)


async def synced(**values):
    server = Server()
    for name, value in values.items():
        server.write(name, value=value)
    cache = Cache(server)
    await cache.informer.synced()
    await settle()
    cache.changes.clear()
    return server, cache


async def relisting(server, cache):
    """Returns as a new list begins, of which each page takes a second."""
    await cache.cut()
    server.bookmark()
    server.compact()
    cache.api.error, cache.api.latency = None, 1
    await until(lambda: len(cache.api.times("LIST")) == 2)


@on_virtual_time
async def test_it_is_synced_only_after_the_last_page():
    _, cache = await synced(a=1, b=2, c=3, d=4, e=5)
    assert cache.values == {"a": 1, "b": 2, "c": 3, "d": 4, "e": 5}


@on_virtual_time
async def test_listeners_hear_only_of_changes_to_the_record():
    server, cache = await synced()
    server.write("a", value=1)
    server.write("a", value=1, ignored=True)
    server.write("a", value=2)
    server.delete("a")
    await asyncio.sleep(1)
    assert cache.changes == [(None, 1), (1, 2), (2, None)]


@on_virtual_time
async def test_a_broken_watch_resumes_without_a_list():
    server, cache = await synced(a=1)
    await cache.cut()
    server.write("a", value=2)
    assert not cache.informer.healthy_in("ns") and cache.informer.restarts == 1
    await cache.reconnect()
    assert cache.changes == [(1, 2)] and cache.informer.healthy_in("ns")
    assert len(cache.api.times("LIST")) == 1


@on_virtual_time
async def test_a_bookmark_keeps_a_quiet_watch_from_expiring():
    server, cache = await synced(a=1)
    server.bookmark()
    server.compact()
    await asyncio.sleep(70)
    assert [verb for verb, _ in cache.api.requests] == ["LIST", "WATCH", "WATCH"]


@on_virtual_time
async def test_an_expired_watch_lists_again_and_finds_what_was_deleted():
    server, cache = await synced(changed=1, deleted=2, kept=3)
    await cache.cut()
    server.write("changed", value=10)
    server.delete("deleted")
    server.write("new", value=4)
    server.compact()
    await cache.reconnect()
    assert cache.values == {"changed": 10, "kept": 3, "new": 4}
    assert cache.changes == [(1, 10), (None, 4), (2, None)]


@on_virtual_time
async def test_an_expired_watch_is_routine_and_counts_as_no_failure():
    server, cache = await synced(a=1)
    server.write("other", value=2, namespace="elsewhere")
    server.compact()
    await asyncio.sleep(70)
    assert [verb for verb, _ in cache.api.requests].count("LIST") == 2 and not cache.informer.restarts


@on_virtual_time
async def test_a_list_that_breaks_off_deletes_nothing():
    server, cache = await synced(a=1, b=2, c=3)
    await relisting(server, cache)
    await asyncio.sleep(1.5)
    cache.api.error = UNREACHABLE
    await asyncio.sleep(10)
    await cache.reconnect()
    assert cache.changes == [] and cache.informer.healthy


@on_virtual_time
async def test_listing_one_namespace_again_leaves_the_others_alone():
    server = Server()
    server.write("a", "one", value=1)
    server.write("b", "two", value=2)
    cache = Cache(server, ["one", "two"])
    await cache.informer.synced()
    cache.api.errors_in["one"] = UNREACHABLE
    await asyncio.sleep(1)
    server.delete("a", "one")
    server.compact()
    cache.api.errors_in.clear()
    await asyncio.sleep(10)
    assert cache.values == {"b": 2} and len(cache.api.times("LIST")) == 3


@on_virtual_time
async def test_an_etcd_restored_from_backup_takes_the_cache_back():
    server, cache = await synced(a=1)
    for value in (2, 3):
        server.write("a", value=value)
    await until(lambda: cache.values == {"a": 3})
    await cache.cut()
    cache.api.server = Server()
    cache.api.server.write("a", value=1)
    await cache.reconnect()
    assert cache.values == {"a": 1}


@on_virtual_time
async def test_retries_back_off_to_3_s_and_start_over_after_a_good_watch():
    _, cache = await synced()
    await cache.cut()
    await asyncio.sleep(30)
    pauses = [later - earlier for earlier, later in itertools.pairwise(cache.api.times("WATCH"))]
    assert pauses[0] < 0.3 and all(1.5 <= pause <= 3 for pause in pauses[4:])

    await cache.reconnect()
    await cache.cut()
    cache.api.error = None
    assert await until(lambda: cache.informer.healthy) < 0.3


@on_virtual_time
async def test_our_own_write_shows_at_once_and_late_events_do_not_undo_it():
    server, cache = await synced(a=1)
    cache.api.stalled = True
    server.write("a", value=2)
    server.delete("a")
    cache.informer.put(server.write("a", value=3))
    assert cache.values == {"a": 3}
    cache.api.stalled = False
    await asyncio.sleep(1)
    assert cache.changes == [(1, 3)]


@on_virtual_time
async def test_a_stale_put_does_not_replace_a_newer_one():
    server, cache = await synced()
    cache.api.stalled = True
    older, newer = server.write("a", value=1), server.write("a", value=2)
    cache.informer.put(newer)
    assert cache.informer.put(older) == 1
    assert cache.values == {"a": 2}


@on_virtual_time
async def test_a_stale_put_does_not_bring_back_a_deleted_object():
    server, cache = await synced()
    reply = server.write("a", value=1)
    server.delete("a")
    await asyncio.sleep(1)
    cache.informer.put(reply)
    assert cache.values == {}


@on_virtual_time
async def test_writes_during_a_list_survive_it():
    server, cache = await synced(a=1)
    await relisting(server, cache)
    cache.informer.put(server.write("a", value=2))
    cache.informer.put(server.write("b", value=3))
    await asyncio.sleep(10)
    assert cache.changes == [(1, 2), (None, 3)]


@on_virtual_time
async def test_a_read_finds_what_a_stalled_watch_has_not_delivered():
    server, cache = await synced(a=1)
    cache.api.stalled = True
    server.write("a", value=2)
    server.write("b", value=3)
    assert [await cache.informer.read(("ns", name)) for name in "abc"] == [2, 3, None]
    assert cache.values == {"a": 2, "b": 3}


@on_virtual_time
async def test_a_slow_read_does_not_bring_back_a_deleted_object():
    server, cache = await synced(a=1)
    cache.api.latency = 1
    read = start(cache.informer.read(("ns", "a")))
    await settle()
    server.delete("a")
    assert await read == 1
    assert cache.values == {}


@on_virtual_time
async def test_a_read_in_an_unwatched_namespace_is_not_cached():
    server, cache = await synced()
    server.write("a", "other", value=1)
    assert await cache.informer.read(("other", "a")) == 1
    assert cache.values == {} and not cache.informer.covers("other")


@on_virtual_time
async def test_only_16_reads_are_under_way_at_once():
    _, cache = await synced()
    cache.api.latency = 1
    reads = [start(cache.informer.read(("ns", f"absent-{number}"))) for number in range(40)]
    await settle()
    assert len(cache.api.times("GET")) == 16
    assert await asyncio.gather(*reads) == [None] * 40


@on_virtual_time
async def test_an_unreadable_object_does_not_stop_the_others():
    server, cache = await synced()
    server.write("no-value")
    server.write("a", value=1)
    await asyncio.sleep(1)
    assert cache.values == {"a": 1}


@pytest.mark.parametrize(("status", "least", "most"), [(403, 0, 0.1), (500, 5, 20)])
@on_virtual_time
async def test_a_namespace_that_cannot_be_listed_does_not_stall_the_others(status, least, most):
    cache = Cache(Server(), ["good", "bad"])
    cache.api.errors_in["bad"] = ApiError(status, "refused")
    assert least <= await until(start(cache.informer.synced()).done) <= most
    assert cache.informer.healthy_in("good") and not cache.informer.healthy


@pytest.mark.parametrize("error", [UNREACHABLE, ApiError(403, "forbidden")])
@on_virtual_time
async def test_it_is_not_synced_while_nothing_can_be_listed(error):
    cache = Cache(Server())
    cache.api.error = error
    waiting = start(cache.informer.synced())
    await asyncio.sleep(120)
    assert not waiting.done()
    await cache.reconnect()
    assert waiting.done()


# Many namespaces


@on_virtual_time
async def test_only_4_lists_begin_at_once():
    cache = Cache(Server(), [f"team-{number}" for number in range(40)])
    cache.api.latency = 0.5
    await asyncio.sleep(0.4)
    assert len(cache.api.times("LIST")) == 4
    await cache.informer.synced()


@on_virtual_time
async def test_lists_that_hang_hold_up_no_read_and_the_other_lists_only_for_a_second():
    server = Server()
    server.write("a", "z", value=1)
    cache = Cache(server, "abcdz")
    cache.api.latency = 30
    await asyncio.sleep(0.01)
    cache.api.latency = 0.001
    assert await until(start(cache.informer.read(("a", "absent"))).done) < 0.1
    assert await until(lambda: cache.values) < 1.1


# Misses


async def miss(cache, name="a", uid=""):
    """Looks for it until that is remembered."""
    for _ in range(TRIES):
        await cache.informer.look_for(("ns", name), uid)


@on_virtual_time
async def test_an_object_that_is_made_after_one_miss_is_found_without_the_watch():
    server, cache = await synced()
    cache.api.stalled = True
    await cache.informer.look_for(("ns", "a"))
    server.write("a", value=1)
    await cache.informer.look_for(("ns", "a"))
    assert cache.values == {"a": 1}


@on_virtual_time
async def test_a_crowd_that_looks_for_a_missing_object_costs_one_round_of_reads():
    _, cache = await synced()
    for _ in range(5):
        await asyncio.gather(*(cache.informer.look_for(("ns", "a")) for _ in range(100)))
    assert TRIES <= len(cache.api.times("GET")) < MAX_READS + TRIES


@pytest.mark.parametrize("pause", [0.5, 2])
@on_virtual_time
async def test_steady_calls_for_a_missing_object_cost_one_read_in_ten_seconds(pause):
    _, cache = await synced()
    began = time.monotonic()
    while time.monotonic() < began + 200:
        await cache.informer.look_for(("ns", "a"))
        await asyncio.sleep(pause)
    assert TRIES < len(cache.api.times("GET")) <= TRIES + 20


@on_virtual_time
async def test_an_object_that_is_made_just_after_a_remembered_miss_is_found():
    server, cache = await synced()
    await miss(cache)
    server.write("a", value=1)
    await cache.informer.look_for(("ns", "a"))
    assert cache.values == {"a": 1} and len(cache.api.times("GET")) == TRIES


@on_virtual_time
async def test_the_watch_ends_a_miss():
    server, cache = await synced()
    await miss(cache)
    server.write("a", value=1)
    server.delete("a")
    await asyncio.sleep(1)
    cache.api.stalled = True
    server.write("a", value=2)
    await cache.informer.look_for(("ns", "a"))
    assert cache.values == {"a": 2}


@pytest.mark.parametrize(("failed", "seconds"), [(False, 10), (True, 1)])
@on_virtual_time
async def test_a_miss_does_not_outlast_a_stalled_or_failed_watch(failed, seconds):
    server, cache = await synced()
    cache.api.stalled = True
    if failed:
        await cache.cut()
        await asyncio.sleep(10)
        cache.api.find = Connection(server).find
    await miss(cache)
    server.write("a", value=1)
    await asyncio.sleep(seconds - 0.05)
    await cache.informer.look_for(("ns", "a"))
    assert cache.values == {}
    await cache.informer.look_for(("ns", "a"))
    assert cache.values == {"a": 1}


@on_virtual_time
async def test_a_miss_of_one_uid_says_nothing_of_another():
    server, cache = await synced()
    cache.api.stalled = True
    server.write("a", value=1, metadata={"uid": "second"})
    for _ in range(2):
        await miss(cache, uid="first")
    server.write("a", value=2, metadata={"uid": "third"})
    await cache.informer.look_for(("ns", "a"), "third")
    assert cache.values == {"a": 2} and len(cache.api.times("GET")) == TRIES + 1


@on_virtual_time
async def test_the_oldest_miss_makes_room():
    _, cache = await synced()
    cache.api.latency = 0
    for number in (*range(MAX_MISSES + 1), 1, 0):
        await miss(cache, str(number))
    assert len(cache.api.times("GET")) == (MAX_MISSES + 2) * TRIES


@on_virtual_time
async def test_a_cache_that_knows_as_much_as_another_catches_up_at_once_and_with_no_list():
    server, cache = await synced(a=1)
    other = Cache(server)
    await other.informer.synced()
    server.delete("a")
    await until(lambda: not cache.values and not other.values)
    began = time.monotonic()
    cache.informer.expect(other.informer.latest)
    await cache.informer.catch_up()
    assert time.monotonic() == began and len(cache.api.times("LIST")) == 1


@on_virtual_time
async def test_a_cache_whose_watch_is_silent_catches_up_by_a_list():
    server, cache = await synced(a=1, b=2)
    other = Cache(server)
    await other.informer.synced()
    cache.api.stalled = True
    server.delete("a")
    await until(lambda: "a" not in other.values)
    assert cache.values == {"a": 1, "b": 2}
    cache.informer.expect(other.informer.latest)
    await cache.informer.catch_up()
    assert cache.values == {"b": 2}


@on_virtual_time
async def test_catching_up_does_not_wait_for_a_namespace_that_may_not_be_read():
    cache = Cache(Server(), ("ns", "barred"))
    cache.api.errors_in["barred"] = ApiError(403, "forbidden")
    await cache.informer.synced()
    cache.informer.expect({"barred": 7})
    await asyncio.wait_for(cache.informer.catch_up(), 0.01)
    assert cache.informer.latest["barred"] == 7


@on_virtual_time
async def test_a_version_from_before_a_restore_of_etcd_is_forgotten_after_one_list():
    server, cache = await synced(a=1)
    cache.informer.expect({"ns": server.version + 1000})
    await asyncio.wait_for(cache.informer.catch_up(), 1)
    assert cache.informer.latest == {"ns": server.version}
