"""A function of each kind answers through the real router, while Fission's own pools are empty."""

import contextlib
import secrets

import pytest
from yarl import URL

from hack import manifests
from hack.registry import Registry, layer
from hack.waiting import consistently, eventually
from shared import labels
from tests.compat.site import CODE

DATA_PLANE = {"functionServices": True}
READS = """
import os, pathlib
def main():
    files = (path for root in ("/secrets", "/configs") for path in pathlib.Path(root).rglob("*"))
    return {str(path): path.read_text() for path in files if path.is_file()}
"""
COUNTS = """
import json, os, urllib.error, urllib.request
def main():
    grant = json.load(open(os.environ["FISSION_STATE_TOKEN_PATH"]))
    def ask(method, keyspace, data=None):
        headers = {"X-Fission-State-Namespace": grant["namespace"], "X-Fission-State-Keyspace": keyspace}
        headers["Authorization"] = "Bearer " + grant["token"]
        url = os.environ["FISSION_STATE_URL"] + "/v1/state/word"
        try:
            request = urllib.request.Request(url, data, headers, method=method)
            return urllib.request.urlopen(request).read().decode()
        except urllib.error.HTTPError as error:
            return error.code
    ask("PUT", grant["keyspace"], b"kept")
    return {"own": ask("GET", grant["keyspace"]), "another": ask("GET", "another")}
"""


@contextlib.asynccontextmanager
async def on_our_own(site, **values):
    await site.configure(**values)
    await site.pool()
    async with site.without_fissions_pools():
        yield


@pytest.mark.since(26)
async def test_a_literal_and_an_oci_package_behind_a_password(site, tmp_path):
    async with (
        Registry.running(tmp_path, URL(site.recorder.url).host, password=True) as registry,
        on_our_own(site, fetcher={"insecureRegistries": [registry.host]}),
    ):
        assert (await site.call(await site.deploy()))["text"] == "TEXT"
        name = f"oci-{secrets.token_hex(3)}"
        digest = await registry.push(
            "hello:v1", layer({"app/main.py": CODE.replace("TEXT", "pulled").encode()})
        )
        await site.create("Secret", name, **registry.pull_secret())
        oci = {"image": f"{registry.host}/hello:v1", "digest": digest, "subPath": "app"}
        deployment = {"type": "oci", "oci": oci | {"imagePullSecrets": [{"name": name}]}}
        package = manifests.package(name, site.name, "example", deployment=deployment)
        await site.api.create(package | {"status": {"buildstatus": "none"}})
        assert (await site.call(await site.deploy(code=None, name=name)))["text"] == "pulled"


@pytest.mark.after_1_27
async def test_files_land_at_their_mount_paths(site):
    async with on_our_own(site):
        mounts = []
        for name, path in (("primary", "db"), ("replica", "db/replica")):
            await site.create("Secret", name, stringData={"word": "secret"})
            await site.create("ConfigMap", name, data={"level": "debug"})
            mounts.append({"namespace": site.name, "name": name, "mountPath": path})
        fn = await site.deploy(code=READS, secrets=mounts, configmaps=mounts[:1])
        assert await site.call(fn) == {
            "/secrets/db/word": "secret",
            "/secrets/db/replica/word": "secret",
            "/configs/db/level": "debug",
        }


@pytest.mark.after_1_27
async def test_a_function_that_opts_out_keeps_its_pod_when_its_package_changes(site):
    async with on_our_own(site):
        follows, stays = await site.deploy(), await site.deploy(annotations={labels.NO_AUTO_FOLLOW: "true"})
        before = await site.call(stays)
        await site.call(follows)
        for name in (stays, follows):
            await site.patch(
                "Package", name, {"spec": {"deployment": manifests.literal(CODE.replace("TEXT", "new"))}}
            )

        async def followed():
            return (await site.call(follows))["text"] == "new"

        await eventually(followed)
        assert (await site.ours(stays))[0]["metadata"]["name"] == before["pod"] and len(
            await site.ours(stays)
        ) == 1


@pytest.mark.after_1_27
@pytest.mark.parametrize("fission", [{}, DATA_PLANE], ids=["by-address", "by-service"])
async def test_versions_and_an_alias_that_moves(site, fission):
    """Fission's builder manager publishes the versions, and resolves the alias."""

    async def says(path, text):
        return (await site.call(path))["text"] == text

    async with on_our_own(site, fission=fission):
        fn = await site.deploy(
            code=CODE.replace("TEXT", "1"), versioning={"mode": "auto"}, concurrency=1, requestsPerPod=9
        )
        for number in (1, 2):
            await eventually(lambda number=number: site.find("FunctionVersion", f"{fn}-v{number}"))
            await site.update(fn, CODE.replace("TEXT", str(number + 1)))
        await eventually(lambda: says(fn, "3"))
        alias = f"{fn}-prod"
        await site.create("FunctionAlias", alias, spec={"functionName": fn, "version": f"{fn}-v1"})
        await site.route(fn, alias=alias)
        await site.route(fn, version=f"{fn}-v1")

        async def apart():
            return await says(alias, "1") and await says(f"{fn}-v1", "1") and await says(fn, "3")

        await consistently(apart, 8)
        logs = await site.cli("function", "log", f"--name={fn}", "--all-pods", "--detail")
        assert (await site.call(alias))["pod"] in logs
        if fission:  # by now the router finds both in their Services
            site.recorder.exchanges.clear()
            assert await apart() and not site.recorder.seen("getService", fn)

        await site.patch("FunctionAlias", alias, {"spec": {"version": f"{fn}-v2"}})
        (loaded,) = await eventually(lambda: site.pods(f"{labels.FUNCTION_VERSION}={fn}-v2"))
        await eventually(lambda: says(alias, "2"))
        assert (await site.call(alias))["pod"] == loaded["metadata"]["name"]


@pytest.mark.after_1_27
async def test_fissions_state_service_takes_our_token_for_the_functions_own_keyspace_alone(site, tmp_path):
    tmp_path.chmod(0o777)
    volume = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(tmp_path)},
    }
    await site.api.create({"kind": "PersistentVolume", "metadata": {"name": "state"}, "spec": volume})
    theirs = {"functionState": {"enabled": True}, "statestore": {"enabled": True, "mode": "embedded"}}
    async with on_our_own(site, theirs=theirs, fission={"stateUrl": "http://statesvc.fission:8893"}):
        fn = await site.deploy(code=COUNTS, state={"keyspace": "carts"})

        async def answered():  # Fission's service learns of the Function by a watch of its own
            assert await site.call(fn) == {"own": "kept", "another": 403}
            return True

        await eventually(answered)
