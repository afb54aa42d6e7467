"""Kubeconfigs are read as kubectl reads them, and no error quotes one."""

import base64
import json
import ssl
import subprocess
import sys

import pytest
from aiohttp import web

from controller.kube import client, credentials, proxies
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


async def test_no_credential_goes_to_a_server_without_tls(tmp_path):
    path = write(tmp_path, "a", clusters=[{"name": "a", "cluster": {"server": "http://a.invalid"}}])
    assert await (await credentials.load(path, "")).headers() == {}


async def test_an_oidc_token_is_used_until_it_expires_and_then_left_to_kubectl(tmp_path):
    def kubeconfig(expiry):
        claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode().rstrip("=")
        config = {"id-token": f"head.{claims}.signature", "refresh-token": "once"}
        return write(tmp_path, "a", {"auth-provider": {"name": "oidc", "config": config}})

    assert (await (await credentials.load(kubeconfig(2**40), "")).headers())["authorization"].endswith("ture")
    with pytest.raises(UserError, match="has expired; any kubectl command renews it"):
        await credentials.load(kubeconfig(1), "")


async def test_a_renewal_never_takes_the_token_of_another_cluster(tmp_path):
    path = write(tmp_path, "a")
    async with client.connect(path) as api:

        async def renewed():
            await api._renew_credentials()
            return (await api._identity())["authorization"]

        write(tmp_path, "a", {"token": "newer"}, **{"current-context": "b"})
        assert await renewed() == "Bearer newer"
        moved = [{"name": "a", "cluster": {"server": "https://b.invalid"}}]
        write(tmp_path, "a", {"token": "token-of-b"}, clusters=moved)
        assert await renewed() == "Bearer newer"


async def test_errors_give_the_cause_and_no_credential(tmp_path):
    (tmp_path / "torn").write_text("users: [{token: hunter2")
    misplaced = write(tmp_path, "b", users=[{"name": "b", "token": "hunter2"}])
    for path, context, cause in (
        (str(tmp_path / "absent"), "", "there is no such file"),
        (str(tmp_path / "torn"), "", "is not valid YAML"),
        (write(tmp_path, "a"), "other", "it has no context 'other'"),
        (misplaced, "", "its user 'b' has the key token outside `user:`"),
    ):
        with pytest.raises(UserError, match=cause) as raised:
            await credentials.load(path, context)
        assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"as-groups": ["admins"]}, "has as-groups without `as`"),
        ({"as": "ann", "as-groups": "admins"}, "as-groups needs a list"),
        ({"as": "ann\nbob"}, "as has a value that is not one line"),
        ({"as": False}, "as has a value that is not one line"),  # which is how YAML reads `no`
        ({"token": "hunter2\nhunter2"}, "its token is not one line"),
        ({"tokenFile": "absent"}, "No such file or directory: '/.*/absent'"),
        ({"auth-provider": {"name": "azure"}}, "auth-provider azure is not supported"),
        (
            {"exec": {"apiVersion": "v", "command": "./absent", "installHint": "Get it"}},
            "be run: No .* Get it",
        ),
        ({"exec": {"apiVersion": "v", "command": "false"}}, "plugin false ended with status 1"),
        ({"exec": {"apiVersion": "v", "command": "echo", "args": ["hunter2"]}}, "printed no ExecCredential"),
    ],
)
async def test_a_user_that_cannot_be_used_is_refused_by_name(tmp_path, user, cause):
    with pytest.raises(UserError, match=cause) as raised:
        await credentials.load(write(tmp_path, "a", user), "")
    assert "hunter2" not in str(raised.value)


async def test_in_a_pod_a_kubeconfig_comes_before_the_service_account(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "pod.invalid")
    monkeypatch.setenv("KUBECONFIG", write(tmp_path, "a"))
    assert (await credentials.load("", "")).configuration.host == "https://a.invalid"


@pytest.mark.parametrize(
    ("server", "exceptions", "direct"),
    [
        ("192.0.2.1", "", False),
        ("192.0.2.1", "a.invalid, 192.0.2.0/24", True),
        ("192.0.2.1", "198.51.100.0/24,2.1x", False),
        ("[2001:db8::1]:6443", "2001:db8::/32", True),
        ("api.a.invalid", "A.invalid", True),
        ("api.a.invalid", "*.a.invalid:443", True),
        ("api.a.invalid", "a.invalid:6443", False),
        ("a.invalid", ".a.invalid", False),
        ("data.invalid", "a.invalid", False),
        ("a.invalid", "*", True),
        ("127.0.0.1:6443", "", True),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(monkeypatch, server, exceptions, direct):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", exceptions)
    assert proxies.choose(f"https://{server}") == (None if direct else "http://proxy.invalid:3128")
    assert proxies.choose(f"https://{server}", "http://own.invalid") == "http://own.invalid"


def test_a_socks_proxy_is_refused_by_name():
    with pytest.raises(ValueError, match="proxy-url names a socks5 proxy") as raised:
        proxies.choose("https://a.invalid", "socks5://ann:hunter2@proxy.invalid")
    assert "hunter2" not in str(raised.value)


def imported_by(home, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "warmpool", *arguments]
    done = subprocess.run(command, cwd=ROOT, env={"HOME": str(home)}, capture_output=True, text=True)
    return {line.split()[-1] for line in done.stderr.splitlines() if line.startswith("import time:")}


@pytest.mark.parametrize("arguments", ["controller --help", "status --url={url}"])
def test_a_command_that_reads_no_kubeconfig_does_not_import_the_library(tmp_path, arguments):
    imported = imported_by(tmp_path, *arguments.format(url=f"http://127.0.0.1:{free_port()}").split())
    assert "controller.kube.credentials" in imported
    assert "kubernetes_asyncio" not in imported


def test_a_command_that_reads_a_kubeconfig_imports_the_library(tmp_path):
    assert "kubernetes_asyncio" in imported_by(tmp_path, "status", f"--kubeconfig={tmp_path / 'absent'}")


async def test_an_intermediate_ca_is_enough_as_for_kubectl(tmp_path):
    def issue(name, *flags):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ed25519", *files, *flags]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    issue("root")
    issue("middle", "-CA", "root.crt", "-CAkey", "root.key")
    issue("leaf", "-CA", "middle.crt", "-CAkey", "middle.key", "-addext", "subjectAltName=IP:127.0.0.1")
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(
        tmp_path / "leaf.crt", tmp_path / "leaf.key"
    )

    async def answer(request):
        return web.json_response({"ok": True})

    (app := web.Application()).router.add_get("/version", answer)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port := free_port(), ssl_context=tls).start()
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "middle.crt"}
    try:
        async with client.connect(
            write(tmp_path, "a", clusters=[{"name": "a", "cluster": cluster}]), ""
        ) as api:
            assert await api.get("/version") == {"ok": True}
    finally:
        await runner.cleanup()
