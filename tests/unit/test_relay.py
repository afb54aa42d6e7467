"""A call reaches whichever controller leads, waits out a failover, and is refused when that takes too long.

The relay, the leadership and the election are real. A term only answers with its controller's name.
"""

import asyncio
import contextlib
import time
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from multidict import CIMultiDict
from yarl import URL

from controller.api.executor import Executor
from controller.api.relay import FORWARDED, RELAYED, Relay, caller
from controller.api.server import Server as Routes
from controller.leader import leadership
from controller.leader.function.allocator import Deposed
from controller.telemetry.metrics import Metrics
from shared import serving, signing
from shared.errors import Refusal
from tests.unit.fake_api import UNREACHABLE, Server, lease_caches
from tests.unit.virtual_time import on_virtual_time, settle, start, until

DURATION = 10  # of the Lease, by default
PATH = "/v2/getServiceForFunction?a=%2F"
KEY = b"executor key"
UNTAP = b'{"FnMetadata": {"uid": "u"}, "FnExecutorType": "poolmgr", "ServiceURL": "10.0.0.1:8888"}'


class Term:
    def __init__(self, caches, keyring, recorder, election):
        self.state = SimpleNamespace(term=election.term, pods={}, stopping=False)
        self.allocator = self
        self.closing = False
        self.handing_over = 0  # seconds

    def running(self):
        return contextlib.nullcontext()

    async def hand_over(self):
        self.close()
        await asyncio.sleep(self.handing_over)

    def close(self):
        self.closing = True


@pytest.fixture(autouse=True)
def bare_terms(monkeypatch):
    monkeypatch.setattr(leadership, "Term", Term)


def request(headers=(), remote="router"):
    return SimpleNamespace(
        method="POST",
        path=URL(PATH).path,
        raw_path=PATH,
        rel_url=URL(PATH, encoded=True),
        headers=CIMultiDict(headers),
        remote=remote,
    )


async def answered(handling):
    """A refusal becomes a response, as in the server."""
    try:
        return await handling
    except Refusal as refusal:
        headers = serving.refusal_response(refusal).headers
        return web.Response(status=refusal.status, body=str(refusal).encode(), headers=headers)


class Network:
    """Stands in for the HTTP session. A host that is not in `hosts` refuses connections."""

    def __init__(self):
        self.server = Server()
        self.hosts = {}
        self.sent = []

    @contextlib.asynccontextmanager
    async def request(self, method, url, data, headers, **options):
        self.sent.append(SimpleNamespace(url=str(url), body=data, headers=headers))
        if url.host not in self.hosts:
            raise aiohttp.ClientConnectionError("connection refused")
        response = await self.hosts[url.host](request(headers, remote="a standby"), data)

        async def read():
            return response.body

        yield SimpleNamespace(status=response.status, headers=response.headers, read=read)


class Controller:
    def __init__(self, network, name, *flags):
        self.network, self.name = network, name
        self.caches = lease_caches(network.server, name, name, *flags)
        self.stop = asyncio.Event()
        self.leadership = leadership.Leadership(self.caches, None, None)
        keyring = SimpleNamespace(executor_keys=[KEY])
        self.relay = Relay(self.caches.settings, self.leadership, keyring, network, self.stop)
        self.refusal = None  # for its term to raise
        self.callers = []  # whom its term has answered
        network.hosts[name] = self.handle
        self.task = start(self._run())

    async def _run(self):
        await self.caches.lease.synced()
        await self.leadership.run(self.stop)

    async def handle(self, incoming, body):
        async def answer(term):
            if term.closing:
                raise Deposed
            if self.refusal:
                raise self.refusal
            self.callers.append(caller(incoming))
            return web.Response(body=self.name.encode())

        return await answered(self.relay.at_leader(incoming, body, answer))

    async def call(self, headers=()):
        began = time.monotonic()
        response = await self.handle(request(headers), b"function")
        response.seconds = time.monotonic() - began
        return response

    def crash(self):
        self.task.cancel()
        del self.network.hosts[self.name]

    def freeze(self):
        self.task.cancel()
        self.network.hosts[self.name] = lambda *_: asyncio.Future()

    def crash_behind_a_sidecar(self):
        self.task.cancel()
        self.network.hosts[self.name] = sidecar


async def sidecar(incoming, body):
    """What Envoy answers for a connection that is refused."""
    return web.Response(status=503, body=b"upstream connect error", headers={"Content-Type": "text/plain"})


async def pair(*flags):
    network = Network()
    leader = Controller(network, "leader", *flags)
    await until(lambda: leader.leadership.term)
    standby = Controller(network, "standby", *flags)
    await until(lambda: standby.leadership.leader_address)
    return network, leader, standby


async def leaderless(*flags):
    """A standby whose leader has crashed, and that cannot take the Lease."""
    _, leader, standby = await pair(*flags)
    leader.crash()
    standby.caches.api.error = UNREACHABLE
    return standby


@on_virtual_time
async def test_a_leader_answers_by_itself():
    network, leader, _ = await pair()
    assert (await leader.call()).body == b"leader"
    assert not network.sent


@on_virtual_time
async def test_a_standby_passes_on_the_call_and_its_caller_but_no_hop_by_hop_header():
    network, leader, standby = await pair()
    reply = await standby.call({"X-Signature": "kept", "Connection": "close", "Host": "standby"})
    assert reply.body == b"leader" and leader.callers == ["router"]
    (sent,) = network.sent
    assert (sent.url, sent.body) == (f"http://leader:8888{PATH}", b"function")
    assert dict(sent.headers) == {"X-Signature": "kept", RELAYED: "router", "Host": "warmpool-peers.ns:8888"}


@pytest.mark.parametrize("status", [429, 503])
@on_virtual_time
async def test_a_refusal_by_the_leader_is_passed_back_and_not_retried(status):
    network, leader, standby = await pair()
    leader.refusal = Refusal(status, "too many", retry_after=7)
    reply = await standby.call()
    assert (reply.status, reply.body, reply.headers["Retry-After"]) == (status, b"too many", "7")
    assert len(network.sent) == 1


@pytest.mark.parametrize("failure", [Controller.crash, Controller.freeze, Controller.crash_behind_a_sidecar])
@on_virtual_time
async def test_a_call_waits_out_a_failover(failure):
    _, leader, standby = await pair()
    failure(leader)
    reply = await standby.call()
    assert reply.body == b"standby" and reply.seconds == pytest.approx(DURATION, abs=0.1)


@on_virtual_time
async def test_a_call_to_a_frozen_leader_moves_on_when_a_third_controller_wins():
    network, leader, standby = await pair()
    third = Controller(network, "third")
    await until(lambda: third.leadership.leader_address)
    standby.caches.api.stalled = True  # it sees the last renewal late, and so is not the first to campaign
    await until(lambda: leader.caches.api.times("PUT"))
    leader.freeze()
    await asyncio.sleep(1)
    standby.caches.api.stalled = False
    reply = await standby.call()
    assert reply.body == b"third" and reply.seconds == pytest.approx(DURATION - 1, abs=0.2)


@on_virtual_time
async def test_an_untap_whose_reply_is_lost_is_not_sent_again():
    network, _, standby = await pair()

    async def lose_the_reply(incoming, body):
        raise aiohttp.ServerDisconnectedError

    network.hosts["leader"] = lose_the_reply
    assert (await Executor(standby.relay, None).untap(request(), UNTAP)).status == 200
    assert len(network.sent) == 1


@on_virtual_time
async def test_an_untap_that_a_frozen_leader_got_is_not_given_to_its_successor(monkeypatch):
    network, leader, standby = await pair()
    released = []
    monkeypatch.setattr(Term, "release", lambda *arguments: released.append(arguments), raising=False)
    leader.task.cancel()
    network.hosts["leader"] = lambda incoming, body: asyncio.Future()
    assert (await Executor(standby.relay, None).untap(request(), UNTAP)).status == 200
    assert (await standby.call()).body == b"standby"
    assert len(network.sent) == 1 and not released


@on_virtual_time
async def test_a_renewal_does_not_break_off_a_slow_call():
    network, leader, standby = await pair()

    async def slowly(incoming, body):
        await asyncio.sleep(3 * DURATION)
        return await leader.handle(incoming, body)

    network.hosts["leader"] = slowly
    assert (await standby.call()).body == b"leader"
    assert len(network.sent) == 1


@pytest.mark.parametrize("through", ["leader", "standby"])
@on_virtual_time
async def test_a_call_during_a_long_hand_over_goes_to_the_successor(through):
    network, leader, standby = await pair()
    leader.leadership.term.handing_over = 5  # longer than the patience of a controller that stops
    leader.stop.set()
    await settle()
    began = time.monotonic()
    reply = await network.hosts[through](request(), b"function")
    assert reply.body == b"standby" and standby.callers == ["router"]
    assert time.monotonic() - began == pytest.approx(5, abs=0.3)


@on_virtual_time
async def test_a_relayed_call_is_refused_with_421_and_not_relayed_again():
    network, _, standby = await pair()
    assert (await standby.call({RELAYED: "router"})).status == 421
    assert not network.sent


@on_virtual_time
async def test_a_421_is_retried_and_never_reaches_the_router():
    network, leader, standby = await pair()

    async def not_leading(incoming, body):
        return web.Response(status=421)

    network.hosts["leader"] = not_leading
    call = start(standby.call())
    await asyncio.sleep(0.95)
    network.hosts["leader"] = leader.handle
    assert (await call).body == b"leader"
    assert len(network.sent) == 11  # ten times a second


@pytest.mark.parametrize(("flags", "patience"), [((), 15), (("--lease-duration=30s",), 35)])
@on_virtual_time
async def test_without_a_leader_a_call_gets_503_five_seconds_after_a_failover_was_due(flags, patience):
    reply = await (await leaderless(*flags)).call()
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert reply.seconds == pytest.approx(patience, abs=0.15)


@on_virtual_time
async def test_a_controller_that_stops_cuts_the_wait_to_2_s():
    standby = await leaderless()
    call = start(standby.call())
    await asyncio.sleep(1)
    standby.stop.set()
    reply = await call
    assert reply.status == 503 and reply.seconds == pytest.approx(2, abs=0.15)


@on_virtual_time
async def test_beyond_max_waiting_a_call_gets_429_until_another_caller_leaves():
    standby = await leaderless("--max-waiting=2")
    waiting = [start(standby.call()) for _ in range(2)]
    await asyncio.sleep(1.05)
    reply = await standby.call()
    assert (reply.status, reply.headers["Retry-After"], reply.seconds) == (429, "1", 0)

    waiting[0].cancel()
    await settle()
    assert (await standby.call()).status == 503


@on_virtual_time
async def test_a_crowd_that_waits_out_a_failover_tries_the_dead_leader_as_often_as_one_call():
    network, leader, standby = await pair()
    leader.crash()
    replies = await asyncio.gather(*(standby.call() for _ in range(500)))
    assert {reply.body for reply in replies} == {b"standby"}
    assert max(reply.seconds for reply in replies) == pytest.approx(DURATION, abs=0.1)
    assert len(network.sent) <= 500 + DURATION * 10 + 1


@on_virtual_time
async def test_the_whole_crowd_goes_ahead_once_the_leader_answers_again():
    network, leader, standby = await pair()
    del network.hosts["leader"]
    calls = [start(standby.call()) for _ in range(500)]
    await asyncio.sleep(2)
    network.hosts["leader"] = leader.handle
    assert await until(lambda: all(call.done() for call in calls)) <= 0.21
    assert {call.result().body for call in calls} == {b"leader"}


async def forwarding():
    async def fission(incoming, body):
        return web.Response(status=404, body=b"from Fission")

    network = Network()
    network.hosts["fission"] = fission
    return network, Controller(network, "leader", "--forward-url=http://fission/").relay


@on_virtual_time
async def test_only_a_changed_body_is_signed_again_for_fission(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 2e9)
    network, relay = await forwarding()
    original, renewed = (signing.sign(KEY, "POST", PATH, body, 2e9) for body in (b"old", b"new"))
    for changed, signature in ((False, original), (True, renewed)):
        reply = await relay.to_fission(request(original), b"new", changed=changed)
        assert (reply.status, reply.body) == (404, b"from Fission")
        assert network.sent[-1].url == f"http://fission{PATH}"
        assert dict(network.sent[-1].headers) == {**signature, FORWARDED: "1"}


@on_virtual_time
async def test_forwarding_to_an_executor_that_is_down_gives_502():
    network, relay = await forwarding()
    del network.hosts["fission"]
    assert (await answered(relay.to_fission(request(), b""))).status == 502


@on_virtual_time
async def test_a_forward_url_that_leads_back_gives_508():
    network, relay = await forwarding()
    network.hosts["fission"] = lambda incoming, body: answered(relay.to_fission(incoming, body))
    assert (await relay.to_fission(request(), b"")).status == 508
    assert len(network.sent) == 1


@on_virtual_time
async def test_a_mesh_that_keeps_a_standby_from_a_live_leader_is_named():
    network, _, standby = await pair()
    network.hosts["leader"] = sidecar
    reply = await standby.call()
    assert reply.status == 503 and b"a proxy of the mesh gives status 503 upstream connect" in reply.body


@on_virtual_time
async def test_a_sidecars_answer_for_fissions_executor_gives_502():
    network, relay = await forwarding()
    network.hosts["fission"] = sidecar
    assert (await answered(relay.to_fission(request(), b""))).status == 502


def test_behind_a_sidecar_a_caller_is_known_by_the_last_certificate():
    earlier, last = (f'By=spiffe://a;Hash={digit * 64};Subject="";URI=spiffe://b' for digit in "12")
    headers = {"X-Forwarded-Client-Cert": f"{earlier},{last}"}
    assert caller(request(headers, remote="127.0.0.6")) == "2" * 64
    assert caller(request(headers, remote="10.0.0.1")) == "10.0.0.1"
    assert caller(request(remote="127.0.0.6")) == "127.0.0.6"


async def test_a_restarted_leader_that_is_not_ready_has_a_standby_try_again():
    executor = Executor(SimpleNamespace(leads=False), None)
    async with TestClient(TestServer(Routes(executor, None, Metrics()).app())) as client:
        assert (await client.get("/v2/status", headers={RELAYED: "router"})).status == 421
        assert (await client.get("/v2/status")).status == 503
