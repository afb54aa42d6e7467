"""Names, logins, and what `docker-registry` does not do: tokens, redirects, TLS and faults."""

import asyncio
import json
import ssl

import pytest
from aiohttp import web

from fetcher import download
from fetcher.archives import Image
from fetcher.bundle import Bundle
from fetcher.oci import logins, names
from fetcher.oci.names import HUB, Name
from fetcher.oci.pull import pull
from fetcher.scope import Scope
from fetcher.settings import Settings
from hack.process import free_port
from hack.registry import digest_of, layer
from shared.errors import Refusal
from shared.settings import load
from tests.unit.fetcher.rig import Held, answer, basic, order, server_tls, tree

LAYER = layer({"main.py": b""})
MANIFEST = json.dumps({"layers": [{"digest": digest_of(LAYER), "size": len(LAYER)}]}).encode()
DIGEST = digest_of(MANIFEST)


@pytest.mark.parametrize(
    ("image", "parts"),
    [
        ("hello", (HUB, "library/hello", "latest")),
        ("docker.io/hello:1", (HUB, "library/hello", "1")),
        ("team/hello", (HUB, "team/hello", "latest")),
        ("Reg.example:5000/a/b:V_1.0", ("reg.example:5000", "a/b", "V_1.0")),
        (f"[::1]:5000/a:v1@{DIGEST}", ("[::1]:5000", "a", DIGEST)),
    ],
)
def test_a_name_has_dockers_defaults(image, parts):
    assert Name.parse(image) == parts


@pytest.mark.parametrize(
    "image",
    ["", "a.example/../b", "a.example:99999/b", "https://a.example/b", "u:hunter2@a.example/b", "a@b"],
)
def test_a_bad_name_is_refused_unquoted(image):
    with pytest.raises(Refusal) as refused:
        Name.parse(image)
    assert (refused.value.status, "hunter2" in str(refused.value)) == (400, False)


def test_plain_http_is_for_nearby_hosts_and_those_listed_exactly():
    allowed = ["reg.example:5000", "localhost:1", "a.localhost", "127.0.0.9:1", "[::1]:1", "172.31.0.1"]
    others = ["reg.example", "reg.example:5001", "localhost.example", "172.32.0.1", "10.0.0.1.example"]
    variables = {"FETCHER_ALLOW_INSECURE_REGISTRIES": "a.example, Reg.example:5000"}
    listed = load(Settings, "fetcher", [], variables).insecure_registries
    assert [host for host in allowed + others if names.may_be_plain(host, listed)] == allowed


def test_a_login_covers_its_own_host_port_and_folders():
    ours = ["eu.reg.example", "https://eu.reg.example/v1/", "*.reg.example", "eu.reg.example/team/"]
    others = [
        "reg.example",
        "*.example",
        "eu.reg.example:5000",
        "eu.reg.example/te",
        "eu.reg.example.net",
        "",
    ]
    assert [p for p in ours + others if logins.covers(p, Name.parse("eu.reg.example/team/app"))] == ours
    assert logins.covers("https://index.docker.io/v1/", Name.parse("hello"))
    assert not logins.covers("reg.example.*", Name.parse("reg.example:5000/app"))


def challenge(realm):
    return answer(401, WWW_Authenticate=f'Bearer realm="{realm}",service="a, b"')


class Secrets:
    """For the cluster: each Secret has its own name as the password for the rig's registry."""

    def __init__(self, rig):
        self._host = f"127.0.0.1:{rig.peer_port}"

    def secret(self, scope, reference):
        login = {"username": "user", "password": reference.name}
        return {".dockercfg": json.dumps({self._host: login}).encode()}

    def pull_secrets(self, scope, account):
        raise Refusal(404, "there is no such account")


@pytest.fixture
async def fetch(rig):
    """Pulls from the rig's storage service, whose replies play a registry."""
    await rig.start_peer()

    async def fetch(*secrets, name=f"127.0.0.1:{rig.peer_port}/app", listed=(f"127.0.0.1:{rig.peer_port}",)):
        bundle = Bundle(Settings(insecure_registries=listed), rig.root / "image")
        await asyncio.to_thread(pull, Scope(60), Image(name, "", "", secrets), bundle, Secrets(rig))
        return tree(bundle.folder)

    return fetch


def sent(rig):
    return [(path.partition("?")[0][:13], headers.get("Authorization")) for path, headers in rig.downloads]


async def test_logins_are_traded_for_tokens_in_turn_and_an_expired_token_is_renewed(rig, fetch):
    ask = challenge(f"{rig.peer}/token")
    rig.replies = [ask, 401, 503, ask, b'{"token":"1"}', MANIFEST, ask, b'{"access_token":"2"}', LAYER]
    assert await fetch("wrong", "right") == ["main.py"]
    assert sent(rig) == [
        ("/v2/", None),
        ("/token", basic("wrong")),
        ("/token", basic("right")),
        ("/v2/app/manif", None),
        ("/token", basic("right")),
        ("/v2/app/manif", "Bearer 1"),
        ("/v2/app/blobs", "Bearer 1"),
        ("/token", basic("right")),
        ("/v2/app/blobs", "Bearer 2"),
    ]
    assert rig.downloads[1][0] == "/token?scope=repository%3Aapp%3Apull&service=a%2C+b"


async def test_the_last_try_is_anonymous_and_a_denial_says_what_was_tried(rig, fetch):
    rig.replies = [challenge(f"{rig.peer}/token"), b'{"token":"1"}', 403, b'{"token":"2"}', 401]
    with pytest.raises(Refusal, match="denies access; Secret default/a was refused; there is no") as refused:
        await fetch("a")
    assert refused.value.status == 403
    assert [login for _, login in sent(rig)] == [None, basic("a"), "Bearer 1", None, "Bearer 2"]


async def test_another_origin_gets_no_credentials_and_cannot_ask_for_them(rig, fetch):
    elsewhere = f"http://localhost:{rig.peer_port}"
    away = answer(307, Location=f"{elsewhere}/store")
    rig.replies = [answer(401, WWW_Authenticate="Basic"), MANIFEST, away, challenge(f"{elsewhere}/token")]
    with pytest.raises(Refusal, match="got status 401"):
        await fetch("a")
    assert sent(rig)[2:] == [("/v2/app/blobs", basic("a")), ("/store", None)]


@pytest.mark.parametrize("realm", [None, "{peer}/token", "https://localhost:{port}/token"])
async def test_a_plain_registry_that_is_not_listed_gets_no_login_and_names_no_token_service(
    rig, fetch, realm
):
    basic_challenge = answer(401, WWW_Authenticate="Basic")
    rig.replies = [challenge(realm.format(peer=rig.peer, port=rig.peer_port)) if realm else basic_challenge]
    with pytest.raises(Refusal, match=r"wants a login .* not in fetcher\.insecureRegistries"):
        await fetch("a", listed=())
    assert sent(rig) == [("/v2/", None)]


async def test_a_plain_token_service_must_be_listed_itself(rig, fetch):
    rig.replies = [challenge(f"http://localhost:{rig.peer_port}/token")]
    with pytest.raises(Refusal, match=rf"localhost:{rig.peer_port} wants .* fetcher\.insecureRegistries"):
        await fetch("a")
    assert sent(rig) == [("/v2/", None)]


async def test_a_registry_with_tls_cannot_have_a_login_sent_to_a_nearby_plain_host(rig, fetch, monkeypatch):
    await web.TCPSite(rig._runner, "127.0.0.1", port := free_port(), ssl_context=server_tls(rig.root)).start()
    monkeypatch.setattr(
        download, "_public_tls", lambda: ssl.create_default_context(cafile=rig.root / "tls.crt")
    )
    monkeypatch.setattr(logins, "covers", lambda *_: True)
    rig.replies = [challenge(f"{rig.peer}/token")]
    with pytest.raises(Refusal, match=r"not in fetcher\.insecureRegistries"):
        await fetch("a", name=f"127.0.0.1:{port}/app", listed=())
    assert sent(rig) == [("/v2/", None)]


async def test_faults_are_ridden_out_and_a_redirected_layer_is_followed(rig, fetch):
    rig.replies = [503, b"", 429, MANIFEST, 500, answer(307, Location="/store"), LAYER]
    assert await fetch() == ["main.py"]


@pytest.mark.parametrize(
    ("replies", "version", "status", "cause"),
    [
        ([answer(429, Retry_After="3600")], "", 502, "asks for 3600 s more"),
        ([MANIFEST + b" "], f"@{DIGEST}", 422, "arrived with the digest"),
        ([MANIFEST, LAYER + b"x"], "", 422, "larger than its manifest says"),
        ([b"<html>"], "", 422, "not that of an image"),
        ([b'{"fsLayers": []}'], "", 422, "lists no layers"),
        ([b'{"layers": [{"digest": "../a"}]}'], "", 422, "not a SHA-256 digest"),
        ([bytes(5 << 20)], "", 413, "larger than the limit"),
    ],
)
async def test_a_registry_is_not_taken_at_its_word(rig, fetch, replies, version, status, cause):
    rig.replies = [b"", *replies]
    with pytest.raises(Refusal, match=cause) as refused:
        await fetch(name=f"127.0.0.1:{rig.peer_port}/app{version}")
    assert refused.value.status == status


async def test_a_host_that_may_not_be_plain_gets_no_plain_request(rig, fetch, monkeypatch):
    monkeypatch.setattr(names, "may_be_plain", lambda *_: False)
    rig.replies = [b""]
    with pytest.raises(Refusal, match="plain HTTP is not allowed"):
        await fetch()
    assert not rig.downloads


@pytest.mark.parametrize(
    ("trusted", "reply", "cause"),
    [(False, challenge, "not trusted"), (True, challenge, "leads to plain HTTP"), (True, None, "")],
)
async def test_a_registry_with_tls_is_verified_and_cannot_lead_to_plain_http(
    rig, fetch, monkeypatch, trusted, reply, cause
):
    tls, certificate = server_tls(rig.root), rig.root / "tls.crt"
    await web.TCPSite(rig._runner, "127.0.0.1", port := free_port(), ssl_context=tls).start()
    ours = ssl.create_default_context(cafile=certificate if trusted else None)
    monkeypatch.setattr(download, "_public_tls", lambda: ours)
    monkeypatch.setattr(names, "may_be_plain", lambda *_: False)
    rig.replies = [reply(f"{rig.peer}/token")] if reply else [b"", MANIFEST, LAYER]
    if cause:
        with pytest.raises(Refusal, match=cause):
            await fetch(name=f"127.0.0.1:{port}/app")
    else:
        assert await fetch(name=f"127.0.0.1:{port}/app") == ["main.py"]


async def test_a_pull_ends_when_its_caller_leaves(rig):
    await rig.start()
    rig.replies = [b"", MANIFEST, held := Held(LAYER)]
    load = asyncio.create_task(rig.specialize(order({"oci": {"image": f"127.0.0.1:{rig.peer_port}/app"}})))
    await held.began.wait()
    load.cancel()
    await held.abandoned.wait()
