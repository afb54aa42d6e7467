"""A short chaos run. `python -m hack.chaos` makes a long one."""

import pytest

from hack.chaos import failovers, troubles, unfenced
from hack.chaos.run import ONE_OF_EACH, run

pytestmark = pytest.mark.timeout(900)


async def test_every_kind_of_fault_leaves_the_invariants_whole(space):
    report = await run(space, seed=1, faults=ONE_OF_EACH)
    assert report.violations == []
    assert len(report.faults) == len(failovers.ALL) + len(troubles.ALL)


async def test_without_the_fence_a_pod_is_loaded_twice(space, monkeypatch):
    monkeypatch.setattr(space.cluster, "warmpool", unfenced.COMMAND)
    # It ends at the first violation. Another fault may happen to remove the pod first, hence several rounds.
    report = await run(
        space, seed=1, faults=ONE_OF_EACH, kinds=[failovers.kill_before_the_record_and_lose_it]
    )
    assert any(violation.startswith("loaded twice") for violation in report.violations), report.violations
