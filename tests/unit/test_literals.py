"""A load gets the literal that its revision names, from memory while that has room."""

import asyncio

import pytest

from controller.kube import literals
from controller.kube.client import Conflict
from controller.kube.informer import Informer
from controller.kube.resources import PACKAGES
from controller.records import Key, Package
from tests.unit.fake_api import UNREACHABLE, Connection, Server
from tests.unit.virtual_time import on_virtual_time, start

SIZE = 100


@pytest.fixture(autouse=True)
def room_for_three_in_use_and_two_more(monkeypatch):
    monkeypatch.setattr(literals, "MAX_IN_USE_BYTES", 3 * SIZE)
    monkeypatch.setattr(literals, "MAX_RECENT_BYTES", 2 * SIZE)


class World:
    def __init__(self):
        self.server = Server()
        self.api = Connection(self.server)
        self.literals = literals.Literals(lambda parse: Informer(self.api, PACKAGES, ["ns"], parse))
        start(self.literals.run())
        start(self.literals.packages.run())

    def write(self, name, code=""):
        return self.server.write(name, spec={"deployment": {"literal": (code or name) * SIZE}})

    async def make(self, names):
        for name in names:
            self.write(name)
        await asyncio.sleep(3)

    def use(self, names, change=1):
        for name in names:
            self.literals.count_user(Key("ns", name), change)

    def record(self, name):
        return self.literals.packages.items["ns", name]

    async def reads_to_load(self, names):
        before = len(self.api.times("GET"))
        for name in names:
            stored = Package.parse(self.server.objects["ns", name])
            assert await self.literals.complete(self.record(name)) == stored
        return len(self.api.times("GET")) - before


@on_virtual_time
async def test_a_record_has_its_digest_but_not_its_literal():
    world = World()
    await world.make("a")
    stored = Package.parse(world.server.objects["ns", "a"])
    assert world.record("a").digest == stored.digest and not world.record("a").literal


@on_virtual_time
async def test_unused_packages_push_out_each_other_and_none_that_is_in_use():
    world = World()
    world.use("abc")
    await world.make("abcdefgh")
    assert not world.api.times("GET")
    assert await world.reads_to_load("abcgh") == 0
    assert await world.reads_to_load("def") == 3


@on_virtual_time
async def test_a_package_that_is_made_just_before_its_function_is_never_read():
    world = World()
    await world.make("a")
    world.use("a")
    await world.make("bcd")
    assert await world.reads_to_load("a") == 0 and not world.api.times("GET")


@on_virtual_time
async def test_an_old_package_that_comes_into_use_is_read_ahead_of_any_call_even_after_an_outage():
    world = World()
    await world.make("abc")
    world.api.error = UNREACHABLE
    world.use("a")
    await asyncio.sleep(30)
    world.api.error = None
    await asyncio.sleep(5)
    await world.make("def")
    assert await world.reads_to_load("a") == 0


@on_virtual_time
async def test_past_the_bound_a_load_reads_its_package_until_there_is_room():
    world = World()
    world.use("aabcd")
    await world.make("abcdxy")
    assert not world.api.times("GET")
    world.use("a", -1)
    await world.make("")
    assert await world.reads_to_load("abcdd") == 1
    await world.make("vw")
    world.use("a", -1)
    await world.make("")
    await world.make("tu")
    assert await world.reads_to_load("bcd") == 0
    assert await world.reads_to_load("a") == 1


@on_virtual_time
async def test_a_deleted_package_leaves_its_room_to_another():
    world = World()
    world.use("abcd")
    await world.make("abcdxy")
    world.server.delete("a")
    await world.make("")
    await world.make("vw")
    assert await world.reads_to_load("bcd") == 0


@on_virtual_time
async def test_a_load_that_was_decided_before_an_edit_gets_the_old_code_or_none():
    world = World()
    world.use("a")
    await world.make("a")
    old = world.record("a")
    world.write("a", "z")
    await asyncio.sleep(1)
    assert (await world.literals.complete(old)).literal == "a" * SIZE
    await world.make("bc")
    with pytest.raises(Conflict):
        await world.literals.complete(old)
    assert await world.reads_to_load("a") == 0
