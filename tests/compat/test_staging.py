"""Staging with real mounts, which the local cluster only imitates."""

import time

import orjson
import pytest

from hack import manifests
from shared import labels, signing
from tests.compat.site import SECRET

# Searches all that it can see, while it is being loaded. Staged files are removed only after that.
CODE = """
import os
def search():
    for folder, folders, files in os.walk("/"):
        folders[:] = [] if folder in ("/proc", "/sys") else folders
        yield from (os.path.join(folder, name) for name in files if name.endswith(".marked"))
found = list(search())
def main():
    return {"found": found, "pod": os.environ["HOSTNAME"]}
"""
MINE = {"main.py": CODE, "mine.marked": ""}


@pytest.mark.parametrize("staged", [{"theirs.marked": ""}, MINE], ids=["another", "its own"])
@pytest.mark.parametrize("user", [0, 12345])
async def test_a_function_finds_only_its_own_files(site, staged, user):
    await site.configure()
    runtime = {
        "podspec": {"containers": []},
        "container": {"name": "", "securityContext": {"runAsUser": user}},
    }
    env = await site.pool(f"staging-{user}-{len(staged)}", runtime=runtime)
    (pod,) = await site.warm(env, 1, timeout=180)
    mine = manifests.archive(MINE)  # once, since a zip holds the time
    archive = manifests.literal(mine if staged is MINE else staged)
    body = orjson.dumps(
        {"podUID": pod["metadata"]["uid"], "epoch": 2**53, "archive": archive, "budgetBytes": 10**6}
    )
    key = signing.derive(SECRET.encode(), "fetcher", site.name)
    url = f"http://{pod['status']['podIP']}:{labels.FETCHER_PORT}/stage"
    async with site.http.post(
        url, data=body, headers=signing.sign(key, "POST", "/stage", body, time.time())
    ) as reply:
        assert reply.status == 200, await reply.text()

    answer = await site.call(await site.deploy(env, mine))
    assert answer == {"found": ["/userfunc/deployarchive/mine.marked"], "pod": pod["metadata"]["name"]}
    await site.delete("Environment", env)
