"""The API server takes warmpool for whoever it takes kubectl for, with the same kubeconfig."""

import asyncio
import base64
import json
import os

import pytest
import yaml

from controller.kube import client
from controller.kube.client import ApiError
from controller.kube.resources import PODS
from tests.command import Warmpool

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
EXEC = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./login", "interactiveMode": "Never"}
LOGIN = """#!/bin/sh
echo "Enter the code 1234" >&2
echo "$KUBERNETES_EXEC_INFO" > "$(dirname "$0")/asked"
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"}}'
"""


@pytest.fixture
def write(cluster, tmp_path):
    """Writes a kubeconfig with that user. The administrator's token is in the files `token` and `login`."""
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    token, server = config["users"][0]["user"]["token"], config["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(server.pop("certificate-authority-data")))
    (tmp_path / "token").write_text(f"{token}\n")
    (tmp_path / "login").write_text(LOGIN % token)
    (tmp_path / "login").chmod(0o700)
    server["certificate-authority"] = "ca.crt"

    def write(user, dump=yaml.safe_dump, encoding="utf-8"):
        config["users"][0]["user"] = user
        (tmp_path / "config").write_text(dump(config), encoding)
        return str(tmp_path / "config")

    return write


async def kubectl_is(cluster, kubeconfig):
    process = await asyncio.create_subprocess_exec(
        *("kubectl", "auth", "whoami", "-o", "json"),
        env={
            "KUBECONFIG": kubeconfig,
            "HOME": str(cluster.folder),
            "PATH": f"{cluster.programs}:{os.defpath}",
        },
        stdout=asyncio.subprocess.PIPE,
    )
    return json.loads((await process.communicate())[0])["status"]["userInfo"]


async def warmpool_is(kubeconfig):
    async with client.connect(kubeconfig) as api:
        return (await api.create(REVIEWS, {}))["status"]["userInfo"]


async def test_impersonation_is_kubectls(cluster, write):
    extra = {"example.com/Team": ["a", "b"]}
    user = {"as": "ann", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra}
    path = write({"tokenFile": "token", **user})
    found = await warmpool_is(path)
    assert found == await kubectl_is(cluster, path)
    assert (found["username"], found["uid"], found["groups"][:2]) == ("ann", "7", ["dev", "ops"])
    assert list(found["extra"].values()) == [["a", "b"]]


async def test_cleanup_and_port_forwards_have_only_the_impersonated_users_rights(space, write):
    path = write({"tokenFile": "token", "as": "ann"})
    done = await Warmpool(KUBECONFIG=path)("cleanup", "-n", space.name, "--pool-namespaces", space.name)
    assert 'User "ann" cannot' in done.cause
    async with client.connect(path) as api:
        with pytest.raises(ApiError) as raised:
            await api.websocket(f"{PODS.path(space.name, 'absent')}/portforward", {"ports": "80"}, "v4")
    assert raised.value.status == 403  # the administrator would get 404


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"encoding": "utf-16"},
        {"dump": lambda config: json.dumps(config, indent="\t")},
        {"dump": lambda config: f"{yaml.safe_dump(config)}---\n"},
    ],
    ids=["plain", "powershell", "tabs", "second-document"],
)
async def test_files_are_read_as_kubectl_reads_them(cluster, write, tmp_path, monkeypatch, form):
    (tmp_path / "empty").touch()
    (tmp_path / "netrc").write_text("default login ann password hunter2\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    paths = f"{tmp_path / 'empty'}:{write({'tokenFile': 'token', 'client-key-data': ''}, **form)}"
    assert await warmpool_is(paths) == await kubectl_is(cluster, paths)


async def test_a_plugin_is_asked_as_kubectl_asks_it_and_its_prompt_is_shown(cluster, write, tmp_path, capfd):
    path = write({"exec": EXEC | {"provideClusterInfo": True}})
    found = await warmpool_is(path)
    asked = json.loads((tmp_path / "asked").read_text())["spec"]
    assert "Enter the code 1234" in capfd.readouterr().err
    assert found == await kubectl_is(cluster, path)
    theirs = json.loads((tmp_path / "asked").read_text())["spec"]
    theirs["cluster"] = {key: value for key, value in theirs["cluster"].items() if value}
    assert asked == theirs
