"""How calls end, in `status`, `explain` and `top`."""

import asyncio

from hack.local.router_metrics import RouterMetrics
from hack.waiting import consistently, eventually
from tests.command import Warmpool
from tests.integration.controller.helpers import QUICK, status, until


async def test_one_command_shows_who_fails_who_times_out_and_whose_callers_wait(space):
    async with RouterMetrics() as router:
        controller = await space.controller(router.flag)
        await space.environment(poolsize=3)
        raises, slow = await space.function("raises", entry="raises"), await space.function("slow")
        hangs = await space.function("hangs", functionTimeout=1)
        await space.warm(size=3)
        space.node.on_load(slow, delay=3)
        for function in (slow, *[raises] * 5):
            router.count(function, (await controller.call(function)).status)
        address = await controller.get(hangs)
        await asyncio.sleep(1)
        await controller.untap(hangs, address)
        await until(controller, hangs, lambda found: found["usage"]["timeouts"])
        await until(controller, raises, lambda found: found["usage"]["errors"] == 5)

        warmpool = Warmpool.of(space)
        done = await warmpool("top", "-n", space.name)
        assert done.out.splitlines()[1].startswith("slow ")
        assert [done.row("slow")[name] for name in ("COLD-STARTS", "WOULD-HELP")] == [
            "1",
            "warmpool/provisioned: 1",
        ]
        assert [done.row("raises")[name] for name in ("CALLS", "ERRORS", "TIMEOUTS")] == ["5", "5", "0"]
        assert [done.row("hangs")[name] for name in ("CALLS", "ERRORS", "TIMEOUTS")] == ["1", "-", "1"]
        shown = await warmpool("status", "-n", space.name)
        assert (shown.row("raises")["STATE"], shown.row("slow")["STATE"]) == ("failing", "warm")
        assert "most of its calls fail" in (await warmpool("explain", "raises", "-n", space.name)).out

        await space.patch("Function", raises, {"spec": {"package": {"functionName": "main.main"}}})
        await until(controller, raises, lambda found: len(found["recentColdStarts"]) == 2)
        found = await status(controller, raises)
        assert (found["failing"], found["coldStarts"]) == (False, 1)  # nobody waited for the second load


async def test_a_budget_of_one_pod_keeps_the_function_that_is_slower_to_load(space):
    controller = await space.controller(*QUICK, "--keep-warm=1")
    await space.environment()
    quick, slow = [await space.function(name, idletimeout=1) for name in ("quick", "slow")]
    space.node.on_load(slow, delay=2)
    first, kept = [(await controller.call(function)).address for function in (quick, slow)]
    await eventually(lambda: space.node.pod(first).deleted)
    await until(controller, slow, lambda found: found["keptWarm"])
    await consistently(lambda: not space.node.pod(kept).deleted)
    assert (await controller.call(slow)).address == kept
    assert (await status(controller, slow))["coldStarts"] == 1


async def test_the_wait_for_a_load_that_fails_counts_too(space):
    controller = await space.controller()
    await space.environment()
    broken = await space.function("broken")
    await space.warm()
    space.node.on_load(broken, delay=1, status=500)
    assert (await controller.post("/v2/getServiceForFunction", broken)).status == 422
    used = (await status(controller, broken))["usage"]
    assert used["waitedSeconds"] >= 1 and "poolsize" not in used["remedy"]
