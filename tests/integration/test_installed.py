"""Installed outside the checkout, the webhook, the controller and the fetcher serve a function."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hack import ROOT
from hack.local.cluster import local_cluster
from hack.local.space import Space

UV = Path(sys.executable).with_name("uv")


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(
        sys.executable, "-m", "build", "--installer=uv", f"--outdir={folder}", ROOT, cwd=folder
    )  # by an sdist
    (built,) = folder.glob("*.whl")
    return built


def git_url(folder):
    """Of a new repository, so that changes which are not committed yet are tested too."""
    repository = folder / "repository"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "."), ("commit", "--no-verify", "--message=All")):
        run(*git, *arguments, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git_url])
async def test_an_installed_warmpool_serves_a_function(source, tmp_path):
    programs = tmp_path / "venv/bin"
    run(UV, "venv", f"--python={sys.executable}", programs.parent, cwd=tmp_path)
    # The pins only choose versions: a dependency that the package does not declare is not installed.
    install = ("pip", "install", f"--python={programs}/python", f"--constraint={ROOT}/requirements.txt")
    run(UV, *install, source(tmp_path), cwd=tmp_path)

    # A script's own folder is on its import path, and the working directory is not.
    async with local_cluster(warmpool=[str(programs / "warmpool")]) as cluster, Space(cluster) as space:
        controller = await space.controller()
        await space.environment(real=True, poolsize=1)
        reply = await controller.call(await space.function())
        assert (reply.status, reply.text) == (200, "Hello, world!\n")
