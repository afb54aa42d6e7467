"""Every field of a Function, an Environment or a Package is served, means nothing to us, or is named."""

import os
from pathlib import Path

import pytest
import yaml

from controller.core.resolve import Catalog, NotOurs
from controller.keyring import Keyring
from controller.problem import Blocked
from controller.records import ContentDigest, Environment, Function, Key, Package, known_fields
from controller.settings import Settings
from hack import ROOT, manifests
from shared import labels

CRDS = {"ours": str(ROOT / "charts/warmpool/files/crds"), "Fission's": os.environ.get("FISSION_CRDS")}
KUBERNETES_OWN = ("podspec", "container", "resources")
VALID = {"start": "@daily", "duration": "1h", "target": 1}


def every_field(schema):
    """An object that has every field of the schema."""
    if schema.get("type") == "array":
        return [every_field(schema["items"])]
    if "properties" not in schema:
        return None
    properties = schema["properties"].items()
    return {
        name: VALID.get(name) if name in (*KUBERNETES_OWN, *VALID) else every_field(inner)
        for name, inner in properties
    }


@pytest.mark.parametrize("whose", CRDS)
@pytest.mark.parametrize("kind", [Function, Environment, Package])
def test_each_field_of_the_crd_is_in_a_class(whose, kind):
    if not CRDS[whose]:
        pytest.skip("needs FISSION_CRDS")
    (file,) = Path(CRDS[whose]).glob(f"*{kind.__name__.lower()}s.yaml")
    (version,) = yaml.load(file.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    spec = every_field(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    raw = {"metadata": {"name": "a", "resourceVersion": "1"}, "spec": spec}
    assert spec and kind.parse(raw).ignored == ()
    assert "spec.novelty" in kind.parse(raw | {"spec": spec | {"novelty": 1}}).ignored[0]


def test_an_unknown_field_is_named_with_its_path_at_any_depth_and_letter_case_does_not_matter():
    spec = {"secrets": [{"name": "a"}, {"name": "b", "mountpth": "x"}], "IdleTimeout": 5, "tool": {"any": 1}}
    assert known_fields.review(spec, known_fields.FUNCTION) == (
        (),
        ("spec.secrets[1].mountpth is ignored: warmpool knows no such field; the closest is mountPath",),
    )


def resolve(settings=None, code="code", key_id="", shared=False, **spec):
    place, secret = Key("ns", "f"), Key("ns", "login")
    catalog = Catalog(
        settings or Settings(),
        {place: Environment(place, "uid", shared=shared)},
        {place: Package(place, archive={"url": "here"}, digest=code)},
        {secret: ContentDigest(secret, "secret")},
        {},
        signing_key_id=lambda: key_id,
    )
    raw = manifests.function("f", "ns", "f", **spec)
    return catalog.resolve(Function.parse(raw))


def mounted(path):
    return {"secrets": [{"name": "login", "mountPath": path}]}


def test_the_revision_of_a_function_with_none_of_the_newer_fields_is_as_released():
    assert resolve(secrets=["login"]).revision == labels.digest(["ns/f", "code", "main.main", ["secret"], []])


@pytest.mark.parametrize(("field", "value"), [("envFrom", [{"prefix": "A"}]), ("agent", {})])
def test_a_field_that_cannot_be_served_leaves_the_function_to_fission(field, value):
    with pytest.raises(NotOurs, match=f"it sets spec.{field}"):
        resolve(**{field: value})
    assert resolve(**{field: None}) and resolve(envFrom=[])


def test_a_mount_path_is_part_of_the_revision_however_it_is_spelt():
    plain, one, same, other = (resolve(**mounted(path)).revision for path in ("", "db", "./x/../db/", "tls"))
    assert one == same and len({plain, one, other}) == 3


@pytest.mark.parametrize("path", ["/etc", "//etc", ".", "..", "a/../../b", "a\\b", "a/.."])
def test_a_mount_path_outside_its_folder_is_refused_by_name(path):
    with pytest.raises(Blocked, match=r"spec.secrets\[0\].mountPath"):
        resolve(**mounted(path))


@pytest.mark.parametrize("spec", [mounted("db"), {"state": {}}])
def test_what_the_functions_of_a_shared_pod_would_share_is_refused(spec):
    with pytest.raises(Blocked, match="infinite"):
        resolve(shared=True, **spec)


def test_only_a_stateful_function_is_reloaded_for_a_new_signing_key():
    assert resolve(state={}).function.keyspace == "f"
    assert resolve(state={}, key_id="a").revision != resolve(state={}, key_id="b").revision
    assert resolve(key_id="a").revision == resolve(key_id="b").revision
    with pytest.raises(NotOurs, match=r"spec\.state"):
        resolve(Settings(fetcher="fission", fetcher_image="theirs"), state={})


def test_the_state_token_is_fissions():
    keyring = Keyring(None, Settings(auth_secret="test-secret-must-be-32-bytes-min"))
    expected = "39674843882d0c2f2f7d22f18c31381a09c07bd843a22b50531946dca9dbf44d"
    assert keyring.state_token("default", "hello") == expected
    assert Keyring(None, Settings()).state_token("default", "hello") == "dev-unauthenticated"


def test_a_function_that_does_not_follow_its_package_changes_only_with_its_reference():
    def revision(code, version):
        package = {"packageref": {"name": "f", "resourceversion": version}}
        return resolve(code=code, package=package, annotations={labels.NO_AUTO_FOLLOW: "true"}).revision

    assert revision("old", "1") == revision("new", "1") != revision("new", "2")


def test_an_environments_runtime_class_reaches_its_pods_unless_its_podspec_has_one():
    def parse(**spec):
        return Environment.parse(manifests.environment("e", "ns", "image", **spec))

    sandboxed = parse(runtimeClassName="gvisor")
    assert (
        sandboxed.podspec == {"runtimeClassName": "gvisor"} and sandboxed.runtime_hash != parse().runtime_hash
    )
    both = parse(runtimeClassName="gvisor", runtime={"podspec": {"runtimeClassName": "kata"}})
    assert both.podspec == {"runtimeClassName": "kata"} and "sets kata" in both.ignored[0]
