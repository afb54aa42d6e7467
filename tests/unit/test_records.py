"""Stored objects as records. The digests and annotations here are what a release has left in clusters."""

import copy
import uuid
from dataclasses import replace

import pytest

from controller.core import migrations
from controller.core.resolve import Catalog
from controller.leader.pool import template
from controller.records import ContentDigest, Environment, Function, Key, Loaded, Package, Pod, loaded
from controller.records.meta import amount
from controller.settings import Settings
from hack import manifests


def stored(manifest, uid="uid"):
    manifest["metadata"] |= {"uid": uid, "resourceVersion": "1", "generation": 1}
    return manifest


def pod(**status):
    metadata = {"name": "p", "namespace": "n", "creationTimestamp": "2026-01-01T00:00:00Z"}
    ready = {"podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
    return Pod.parse(
        stored({"metadata": metadata, "spec": {"containers": [{"name": "c"}]}, "status": ready | status})
    )


def test_a_pod_with_an_address_but_no_container_statuses_is_not_ready():
    assert not pod().ready
    assert pod(containerStatuses=[{"name": "c", "ready": True, "restartCount": 0}]).ready


@pytest.mark.parametrize(
    ("text", "value"), [("2", 2), ("250m", 0.25), ("500M", 5e8), ("1Ki", 1024), ("1e3", 1000)]
)
def test_every_spelling_of_a_cpu_limit_is_read(text, value):
    assert amount(text) == value


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("warmpool/queue", "yes", "'yes' is not true, false or a number of calls"),
        ("warmpool/queue", "-1", "'-1' is not true, false or a number of calls"),
        ("warmpool/serve", "no", "'no' is not true or false"),
        ("warmpool/rollout", "saef", "'saef' is not immediate or safe"),
        ("warmpool/rolout", "safe", "the closest is warmpool/rollout"),
        ("Warmpool/Queue", "true", "the closest is warmpool/queue"),
    ],
)
def test_a_bad_annotation_of_a_function_is_named_and_changes_nothing_else(name, value, problem):
    def parse(**annotations):
        return Function.parse(stored(manifests.function("f", "n", "e", retainPods=2, **annotations)))

    function = parse(annotations={name: value})
    (ignored,) = function.ignored
    assert ignored.startswith(f"annotation {name} is ignored: ") and ignored.endswith(problem)
    assert replace(function, ignored=()) == parse()


@pytest.mark.parametrize(
    ("low", "high", "bounds"), [("1", "ten", (1, None)), ("9", "3", (None, 3)), ("10001", "", (None, None))]
)
def test_a_bad_size_of_an_environment_is_named_and_changes_nothing_else(low, high, bounds):
    annotations = {"warmpool/min-size": low, "warmpool/max-size": high}
    environment = Environment.parse(stored(manifests.environment("e", "n", "i", annotations=annotations)))
    plain = Environment.parse(stored(manifests.environment("e", "n", "i")))
    assert len(environment.ignored) == 1 and (environment.min_size, environment.max_size) == bounds
    assert (environment.error, environment.runtime_hash) == ("", plain.runtime_hash)


def test_annotations_are_read_in_any_case_and_whatever_is_wrong_with_the_spec():
    annotations = {"warmpool/serve": "False", "warmpool/rollout": " Safe\n"}
    function = Function.parse(
        stored(manifests.function("f", "n", "../e", annotations=annotations, requestsPerPod=9))
    )
    assert function.requests_per_pod == 9
    assert function.error and (function.serve, function.rollout, function.ignored) == (False, "safe", ())


def test_building_a_pod_changes_nothing_of_the_environment_and_gives_the_same_pod_each_time():
    podspec = {"containers": [{"name": name, "image": name} for name in "zay"]}
    manifest = manifests.environment(
        "python", "n", "image", labels={"a": "b"}, annotations={"c": "d"}, runtime={"podspec": podspec}
    )
    environment = Environment.parse(stored(manifest))
    before = copy.deepcopy(environment)
    assert template.pod_template(environment, Settings()) == template.pod_template(environment, Settings())
    assert environment == before


def test_a_secrets_record_holds_none_of_its_contents():
    secret = stored({"metadata": {"name": "s", "namespace": "n"}, "data": {"password": "aHVudGVyMg=="}})
    assert "aHVudGVyMg" not in repr(ContentDigest.parse(secret))
    assert ContentDigest.parse(secret).digest != ContentDigest.parse(stored(secret, "another")).digest


@pytest.mark.parametrize(
    ("kind", "manifest", "cause"),
    [
        (
            Environment,
            manifests.environment("e", "n", "i", poolsize=-1),
            "spec.poolsize must not be negative",
        ),
        (Environment, manifests.environment("e", "n", ""), "spec.runtime.image is missing"),
        (
            Function,
            manifests.function("f", "n", "../e"),
            "spec.environment.name '../e' is not a Kubernetes name",
        ),
        (Function, manifests.function("f", "n", "e", concurrency="1"), "spec.concurrency must be an integer"),
        (Package, manifests.package("p", "n", "e", deployment=[]), "spec.deployment must be an object"),
    ],
)
def test_an_object_that_makes_no_sense_says_why(kind, manifest, cause):
    assert cause in kind.parse(stored(manifest)).error


def test_what_the_first_release_stored_still_means_the_same():
    """If one of these changed, an upgrade would retire every specialized pod, or orphan every pool."""
    environment = Environment.parse(stored(manifests.environment("python", "n", "image")))
    function = Function.parse(stored(manifests.function("f", "n", "python", secrets=["s"])))
    package = Package.parse(stored(manifests.package("f", "n", "python", "code")))
    secret = ContentDigest.parse(stored({"metadata": {"name": "s", "namespace": "n"}, "data": {"a": "Yg=="}}))
    catalog = Catalog(
        Settings(), {environment.key: environment}, {package.key: package}, {secret.key: secret}, {}
    )
    assert (template.pool_name(environment.key), environment.runtime_hash) == (
        "warmpool-python-n-b93f6b70",
        "5a20b9bc09608be8",
    )
    resolved = catalog.resolve(function)
    assert migrations.first_digest(resolved) == "d7f7bfdf73321ec8"
    assert resolved.revision == "81e507bc701f8f24"  # what is stored since

    text = '[{"function":"n/f","uid":"u","generation":2,"revision":"r",'
    text += '"address":"[::1]:8888","restarts":0,"shared":false}]'
    assert Loaded.decode(text) == (Loaded(Key("n", "f"), "u", 2, "r", "[::1]:8888", 0, False),)
    assert Loaded.encode(Loaded.decode(text)) == text
    assert Loaded.decode(text[:-9]) == ()


def test_a_shared_pods_list_holds_two_thousand_long_names_and_never_outgrows_its_room():
    entries = [
        Loaded(
            Key("n" * 63, f"{number:0253}"),
            str(uuid.UUID(int=number)),
            99,
            "r" * 16,
            "10.0.0.1:8888",
            0,
            True,
        )
        for number in range(2000)
    ]
    full, more = loaded.annotations(entries, 150_000)
    assert Loaded.decode(full, more) == tuple(entries)
    assert Loaded.decode(full) == tuple(entries[:50])  # as the first release reads it
    for room in (600, 2000, 30_000, 100_000):
        full, more = loaded.annotations(entries, room)
        found = Loaded.decode(full, more)
        assert room - 60 < len(full + more) <= room and found == tuple(entries[: len(found)])


@pytest.mark.parametrize(
    ("archive", "immutable"),
    [
        ({"url": "http://storagesvc.fission/v1/archive?id=%2Ffission%2Fabc"}, True),
        ({"url": "https://example.com/code.zip", "checksum": {"type": "sha256", "sum": "ab"}}, True),
        ({"url": "https://example.com/latest.zip"}, False),
        ({"url": "https://example.com/?next=/v1/archive?id=1"}, False),
        ({"literal": "YQ==", "checksum": {"sum": "ab"}}, False),
    ],
)
def test_only_a_download_that_cannot_change_is_for_staging(archive, immutable):
    assert Package.parse(stored(manifests.package("p", "n", "e", deployment=archive))).immutable == immutable


def built(source, content_hash, generation=3, build="succeeded"):
    """A Package whose status was written of generation 2."""
    raw = stored(manifests.package("p", "n", "e", "old build"))
    raw["metadata"]["generation"], raw["spec"]["source"] = generation, source
    condition = {"type": "BuildSucceeded", "status": "True", "observedGeneration": 2}
    status = {"buildstatus": build, "contentHash": content_hash, "conditions": [condition]}
    return Package.parse(raw | {"status": status})


# The hashes are from Fission's own function.
@pytest.mark.parametrize(
    ("source", "content_hash"),
    [
        (
            {"type": "literal", "literal": "b25l"},
            "sha256:76daea16bf7bb79d11b5bc1203f35f5bd89f885c4ab816e0225b2d557461e834",
        ),
        (
            {"type": "url", "url": "http://s/a", "checksum": {"type": "sha256", "sum": "ab"}},
            "sha256:89bdf4aa64154ea9198c5c27c3dacd4c06fb6f905e056c931b0f46e3b597da1e",
        ),
        (
            {"type": "url", "url": "http://s/a"},
            "sha256:436899c4200df25812b308ad9d99941d8b8d6e7cbd9a33f16ff68a77ac3f6abf",
        ),
    ],
)
def test_a_package_whose_status_is_of_another_source_is_being_built(source, content_hash):
    assert built(source, content_hash).build == "succeeded"
    assert built(source, "sha256:other").build == "pending"
    assert built(source, "sha256:other", build="failed").build == "pending"
    assert built(source, "a hash of a later Fission", generation=2).build == "succeeded"
    assert built(source, "").edited_since_build and not built(source, "", generation=2).edited_since_build


@pytest.mark.parametrize(
    ("manager", "by_cli"),
    [("fission", True), ("fission-cli", True), ("fission-bundle", False), ("helm", False)],
)
def test_a_package_tells_when_fissions_cli_wrote_it(manager, by_cli):
    raw = stored(manifests.package("p", "n", "e", "code"))
    raw["metadata"]["managedFields"] = [{"manager": manager, "time": "1970-01-01T00:01:00Z"}]
    assert Package.parse(raw).edited_by_cli == (60 if by_cli else 0)


def test_a_dual_stack_pod_is_called_at_its_ipv4_address_which_every_runtime_listens_on():
    assert pod(podIP="fd00::1", podIPs=[{"ip": "fd00::1"}, {"ip": "10.0.0.1"}]).ip == "10.0.0.1"
