"""The election: never two valid leaders, and a new one soon after the last has gone."""

import asyncio

import pytest

from controller.leader.election import Election
from tests.unit.fake_api import UNREACHABLE, Server, lease_caches
from tests.unit.virtual_time import on_virtual_time, start, until

DURATION = 10  # of the Lease, by default


class Candidate(Election):
    """Campaigns, holds the Lease until it is lost, and campaigns again."""

    def __init__(self, server, name, host=""):
        caches = lease_caches(server, name, host or name)
        super().__init__(caches)
        self.api = caches.api
        self.terms = []
        self.task = start(self._run(caches.lease))

    async def _run(self, leases):
        await leases.synced()
        while True:
            await self.campaign()
            self.terms.append(self.term)
            await self.hold()


async def never_two(*candidates):
    await until(lambda: sum(candidate.valid() for candidate in candidates) > 1)
    pytest.fail("two candidates both believe that they lead")


async def leader_and_standby():
    """Returns just after a renewal. From then on, the test fails if both are ever valid."""
    server = Server()
    leader = Candidate(server, "a")
    await until(leader.valid)
    standby = Candidate(server, "b")
    start(never_two(leader, standby))
    await until(lambda: leader.api.times("PUT"))
    await asyncio.sleep(0.1)
    return server, leader, standby


def spec(server):
    (lease,) = server.objects.values()
    return lease["spec"]


@on_virtual_time
async def test_of_two_candidates_that_start_together_one_wins():
    server = Server()
    both = [Candidate(server, name) for name in "ab"]
    start(never_two(*both))
    await asyncio.sleep(3 * DURATION)
    assert all(candidate.api.times("POST") for candidate in both)
    assert [term for candidate in both for term in candidate.terms] == [spec(server)["holderIdentity"]]


@on_virtual_time
async def test_a_leader_renews_every_2_s_and_its_standby_writes_nothing():
    server, leader, standby = await leader_and_standby()
    acquired = spec(server)["acquireTime"]
    await asyncio.sleep(60)
    assert len(leader.api.times("PUT")) == 1 + 30 and leader.valid()
    assert not standby.api.times("PUT") and not standby.api.times("POST")
    assert (spec(server)["acquireTime"], spec(server)["leaseTransitions"]) == (acquired, 0)


@on_virtual_time
async def test_a_leader_that_is_cut_off_lapses_before_the_standby_takes_over():
    server, leader, standby = await leader_and_standby()
    leader.api.error = UNREACHABLE
    assert await until(lambda: not leader.valid()) == pytest.approx(8, abs=0.15)
    assert await until(standby.valid) == pytest.approx(2, abs=0.15)
    assert (spec(server)["holderIdentity"], spec(server)["leaseTransitions"]) == (standby.term, 1)


@pytest.mark.parametrize("stalled", [False, True])
@on_virtual_time
async def test_a_deposed_leader_gives_up_its_term_when_it_is_back(stalled):
    _, leader, standby = await leader_and_standby()
    leader.api.error = UNREACHABLE
    await until(standby.valid)
    leader.api.error, leader.api.stalled = None, stalled
    assert await until(lambda: not leader.term) < 1
    await asyncio.sleep(3 * DURATION)
    assert standby.valid() and len(standby.terms) == 1


@on_virtual_time
async def test_a_leader_that_wins_again_has_a_new_term():
    _, leader, standby = await leader_and_standby()
    leader.api.error = UNREACHABLE
    await until(standby.valid)
    leader.api.error, standby.api.error = None, UNREACHABLE
    await until(leader.valid)
    assert len(set(leader.terms)) == 2


@on_virtual_time
async def test_validity_counts_from_when_a_renewal_was_sent():
    _, leader, _ = await leader_and_standby()
    leader.api.latency = 2.5
    await until(lambda: len(leader.api.times("PUT")) == 2)
    leader.api.error = UNREACHABLE
    assert await until(lambda: not leader.valid()) == pytest.approx(8, abs=0.05)


@on_virtual_time
async def test_after_an_outage_for_both_the_leader_keeps_its_term():
    _, leader, standby = await leader_and_standby()
    leader.api.error = standby.api.error = UNREACHABLE
    await asyncio.sleep(2.5 * DURATION)
    gate = start(leader.until_valid())
    standby.api.error = None  # the standby is back first
    await asyncio.sleep(2)
    assert not gate.done()
    leader.api.error = None
    assert await until(gate.done) < 1
    assert [leader.term] == leader.terms and not standby.terms


@on_virtual_time
async def test_a_standby_with_a_stalled_watch_does_not_depose_a_live_leader():
    _, leader, standby = await leader_and_standby()
    standby.api.stalled = True
    await asyncio.sleep(3.5 * DURATION)
    assert len(standby.api.times("PUT")) == 3  # one conflict for each duration, after which it reads
    assert leader.valid() and not standby.terms


@on_virtual_time
async def test_a_deleted_lease_is_made_again_at_once_by_its_holder():
    server, leader, standby = await leader_and_standby()
    server.delete("warmpool")
    assert await until(lambda: server.objects) < 0.1
    await asyncio.sleep(3 * DURATION)
    assert [spec(server)["holderIdentity"]] == leader.terms and not standby.terms


@on_virtual_time
async def test_a_deleted_lease_is_not_taken_before_its_holder_has_lapsed():
    server, leader, standby = await leader_and_standby()
    leader.api.error = UNREACHABLE
    server.delete("warmpool")
    assert await until(standby.valid) == pytest.approx(DURATION, abs=0.15)


@on_virtual_time
async def test_a_lost_reply_to_a_renewal_does_not_cost_the_term():
    _, leader, standby = await leader_and_standby()
    leader.api.lose_replies, leader.api.stalled = 1, True
    lapse = start(until(lambda: not leader.valid()))
    await asyncio.sleep(3 * DURATION)
    assert not leader.api.lose_replies and not lapse.done() and not standby.terms


@on_virtual_time
async def test_a_candidate_whose_winning_reply_is_lost_does_not_wait_out_its_own_lease():
    candidate = Candidate(Server(), "a")
    candidate.api.lose_replies = 1
    assert await until(candidate.valid) < 0.1  # the watch shows it


@pytest.mark.parametrize("stalled", [False, True])
@on_virtual_time
async def test_a_leader_whose_replies_are_late_goes_on_leading(stalled):
    _, leader, standby = await leader_and_standby()
    leader.api.latency, leader.api.stalled = 3.5, stalled
    await asyncio.sleep(2 * DURATION if stalled else 0)  # one reply is given up on first
    lapse = start(until(lambda: not leader.valid()))
    await asyncio.sleep(10 * DURATION)
    assert not lapse.done() and not standby.terms


@on_virtual_time
async def test_each_term_has_a_higher_epoch_even_if_the_lease_was_deleted_and_keeps_it():
    server, leader, standby = await leader_and_standby()
    epoch = leader.epoch
    await asyncio.sleep(DURATION)
    assert leader.epoch == epoch
    leader.api.error = UNREACHABLE
    server.delete("warmpool")
    await until(standby.valid)
    assert standby.epoch > epoch > 0


@pytest.mark.parametrize("renewal_under_way", [False, True])
@on_virtual_time
async def test_a_released_lease_is_taken_at_once(renewal_under_way):
    _, leader, standby = await leader_and_standby()
    if renewal_under_way:
        leader.api.lose_replies, leader.api.stalled = 1, True
        await until(lambda: not leader.api.lose_replies)
    leader.task.cancel()
    await leader.release()
    assert not leader.valid()
    assert await until(standby.valid) < 0.1


@on_virtual_time
async def test_a_release_that_fails_ends_the_term_all_the_same():
    _, leader, _ = await leader_and_standby()
    leader.api.error = UNREACHABLE
    leader.task.cancel()
    await leader.release()
    assert not leader.valid() and not leader.term


@pytest.mark.parametrize(
    ("name", "host", "wait"), [("a", "a", 0), ("a", "b", DURATION), ("b", "a", DURATION)]
)
@on_virtual_time
async def test_only_a_restart_with_the_same_name_and_address_takes_over_at_once(name, host, wait):
    server = Server()
    crashed = Candidate(server, "a")
    await until(crashed.valid)
    crashed.task.cancel()
    assert await until(Candidate(server, name, host).valid) == pytest.approx(wait, abs=0.1)
