"""Someone with the chart's role in one namespace sees its functions, and nothing of any other's."""

import asyncio
import subprocess

import pytest
import yaml

from hack import ROOT
from shared import labels
from tests.command import Warmpool


@pytest.fixture
async def team(space, tmp_path):
    """The command, with a kubeconfig for that namespace."""
    helm = (space.cluster.programs / "helm", "template", ROOT / "charts/warmpool", "--namespace=warmpool")
    rendered = subprocess.run([*helm, "-s", "templates/team-role.yaml"], capture_output=True, check=True)
    await space.api.apply(role := yaml.safe_load(rendered.stdout))
    await space.create("ServiceAccount", "ada")
    await space.create(
        "RoleBinding",
        "ada",
        roleRef={"kind": "ClusterRole", "name": role["metadata"]["name"]},
        subjects=[{"kind": "ServiceAccount", "name": "ada", "namespace": space.name}],
    )
    config = yaml.safe_load(space.cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": await space.cluster.token(space.name, "ada")}
    config["contexts"][0]["context"]["namespace"] = space.name
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    return Warmpool(KUBECONFIG=tmp_path / "config")


async def test_a_team_sees_its_own_functions_and_no_word_of_another_s(space, team):
    other = await space.sibling()
    controller = await space.controller(f"--namespaces={space.name},{other.name}")
    await space.environment(), await other.environment("theirs")
    await controller.call(await space.function())
    await controller.call(await other.function("payroll", "theirs"))
    nosy = await space.function("nosy", "theirs")
    await other.package("salaries", "theirs", "", privateField=1)
    theirs = {"namespace": other.name}
    peek = {"environment": theirs, "package": {"packageref": theirs | {"name": "salaries"}}}
    await space.patch("Function", nosy, {"spec": peek})

    status, top, explain, wait = await asyncio.gather(
        team("status"), team("top"), team("explain", "hello"), team("wait", "hello")
    )
    assert (status.row("hello")["STATE"], top.row("hello")["CALLS"]) == ("warm", "1")
    assert "1 serving" in explain.out and f"Function {space.name}/hello serves" in wait.out
    report = (await team("status", "-o", "json")).json()
    assert [pool["name"] for pool in report["pools"]] == ["python"]  # not the one that `nosy` names
    assert report["functions"][1]["ignored"] == []
    del report["functions"][1]  # which quotes its own spec
    assert other.name not in str(report) and "payroll" not in str(report)

    assert "warmpool-warmpool:team" in (await team("status", "-n", other.name)).cause
    assert "forbidden" in (await team("status", "-A")).cause
    assert await space.find("ConfigMap", labels.MAILBOX) is None


async def test_what_others_have_left_in_the_mailbox_holds_nobody_up(space, team):
    keys = [f"1600000000-{number:016}" for number in range(3)]
    data = {keys[0]: "nonsense", keys[1]: "verdict ../x", "theirs": "status"}
    await space.create("ConfigMap", labels.MAILBOX, data=data, binaryData={keys[2]: "AAAA" * 175_000})
    await space.controller()
    await space.environment()
    assert (await team("status")).row("python")
    mailbox = await space.get("ConfigMap", labels.MAILBOX)
    assert (mailbox["data"], mailbox.get("binaryData")) == ({"theirs": "status"}, None)
