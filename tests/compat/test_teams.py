"""What a namespace's admin learns of calls through the router."""

import asyncio

import yaml

from hack.waiting import eventually
from tests.command import Warmpool
from tests.compat.site import CODE, SECRET


async def test_one_command_each_shows_who_answers_500_who_times_out_and_who_makes_callers_wait(
    site, tmp_path
):
    async def bind(role):
        to = "--serviceaccount=default:ada"
        await site.run("kubectl", "create", "rolebinding", "ada", f"--clusterrole={role}", to)

    await site.configure()
    # With no recorder between them, so that the controller knows whose metrics to read
    await site.install_fission({"internalAuth": {"secret": SECRET}}, "http://warmpool.warmpool")
    await site.run("kubectl", "create", "serviceaccount", "ada")
    await bind("admin")
    config = yaml.safe_load(site.node.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": (await site.run("kubectl", "create", "token", "ada")).strip()}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    warmpool = Warmpool(KUBECONFIG=tmp_path / "config")

    pool = await site.pool(poolsize=3)
    await site.deploy(pool, "def main():\n    raise ValueError\n", "raises")
    await site.deploy(pool, CODE, "hangs", functionTimeout=2)
    await site.deploy(pool, f"import time\ntime.sleep(5)\n{CODE}", "slow")
    await site.warm(pool, 3)
    await asyncio.gather(site.call("slow"), site.send("hangs?hold"))
    assert [(await site.send("raises")).status for _ in range(5)] == [500] * 5

    async def counted():
        done = await warmpool("status")
        return (done.row("raises")["ERRORS"], done.row("hangs")["TIMEOUTS"]) == ("5", "1") and done

    assert (await eventually(counted)).row("raises")["STATE"] == "failing"
    assert "ran into its timeout of 2 s" in (await warmpool("explain", "hangs")).out
    assert (await warmpool("top")).out.splitlines()[1].startswith("slow ")
    assert "forbidden" in (await warmpool("status", "-A")).cause

    await site.run("kubectl", "delete", "rolebinding", "ada")
    await bind("warmpool-warmpool:team")
    assert "ValueError" in (await warmpool("logs", "raises")).out
    await site.run("kubectl", "delete", "rolebinding", "ada")
