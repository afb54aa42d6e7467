"""Kubeconfigs are read as kubectl reads them, and no error quotes one."""

import json
import subprocess
import sys

import pytest

from controller.kube import credentials
from hack import ROOT
from hack.process import free_port
from shared.errors import UserError


def write(folder, name, user=None, **changes):
    config = {
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"}}],
        "users": [{"name": name, "user": user or {"token": f"token-of-{name}"}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": f"in-{name}"}}],
        "current-context": name,
    }
    (folder / name).write_text(json.dumps(config | changes))
    return str(folder / name)


async def test_among_several_files_the_first_current_context_wins(tmp_path):
    files = [write(tmp_path, "none", **{"current-context": ""}), write(tmp_path, "a"), write(tmp_path, "b")]
    for context, name in (("", "a"), ("b", "b")):
        found = await credentials.load(":".join(files), context)
        assert (found.configuration.host, found.namespace) == (f"https://{name}.invalid", f"in-{name}")
        assert await found.headers() == {"authorization": f"Bearer token-of-{name}"}


async def test_an_exec_plugin_supplies_the_token(tmp_path):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "fresh"}})
    user = {"exec": {"apiVersion": version, "command": "echo", "args": [answer]}}
    found = await credentials.load(write(tmp_path, "a", user), "")
    assert await found.headers() == {"authorization": "Bearer fresh"}


async def test_errors_give_the_cause_and_no_credential(tmp_path):
    (tmp_path / "torn").write_text("users: [{token: hunter2")
    misplaced = write(tmp_path, "b", users=[{"name": "b", "token": "hunter2"}])
    for path, context, cause in (
        (str(tmp_path / "absent"), "", "there is no such file"),
        (str(tmp_path / "torn"), "", "is not valid YAML"),
        (write(tmp_path, "a"), "other", "it has no context 'other'"),
        (misplaced, "", "Expected key user"),
    ):
        with pytest.raises(UserError, match=cause) as raised:
            await credentials.load(path, context)
        assert "hunter2" not in str(raised.value)


def imported_by(home, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "warmpool", *arguments]
    done = subprocess.run(command, cwd=ROOT, env={"HOME": str(home)}, capture_output=True, text=True)
    return {line.split()[-1] for line in done.stderr.splitlines() if line.startswith("import time:")}


@pytest.mark.parametrize("arguments", ["controller --help", "status --help", "status --url={url}"])
def test_a_command_that_reads_no_kubeconfig_does_not_import_the_library(tmp_path, arguments):
    imported = imported_by(tmp_path, *arguments.format(url=f"http://127.0.0.1:{free_port()}").split())
    assert "controller.kube.credentials" in imported
    assert "kubernetes_asyncio" not in imported


def test_a_command_that_reads_a_kubeconfig_imports_the_library(tmp_path):
    assert "kubernetes_asyncio" in imported_by(tmp_path, "status", f"--kubeconfig={tmp_path / 'absent'}")
