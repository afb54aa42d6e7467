"""Environments as people write them."""

import pytest
import yaml

from controller.records import Environment
from shared import labels


def parse(spec):
    text = f"{{metadata: {{name: py, uid: u}}, spec: {{version: 3, {spec}}}}}"
    return Environment.parse(yaml.safe_load(text))


def test_another_case_and_unquoted_numbers_are_read_as_the_clean_file_is():
    clean = parse(
        "poolsize: 2, resources: {limits: {cpu: 1}},"
        " runtime: {image: i, podspec: {nodeSelector: {GPU: 'true'},"
        " containers: [{name: py, imagePullPolicy: Always, args: ['8'], env: [{name: T, value: '300'}]}]}}"
    )
    loose = parse(
        "poolSize: 2, Resources: {Limits: {cpu: 1}},"
        " runtime: {Image: i, podSpec: {nodeselector: {GPU: true},"
        " Containers: [{name: py, imagepullpolicy: Always, args: [8], env: [{Name: T, value: 300}]}]}}"
    )
    assert (loose.podspec, loose.resources, loose.poolsize) == (clean.podspec, clean.resources, 2)
    assert (loose.error, loose.ignored) == ("", ())


def test_the_digest_is_of_the_spec_as_stored_so_that_an_upgrade_outdates_no_pod():
    environment = parse("runtime: {image: i, podSpec: {HostName: h}, container: {TTY: true}}")
    first_release = {
        "version": 3,
        "shared": False,
        "image": "i",
        "resources": {},
        "pull_secret": "",
        "grace": 90,
        "container": {"TTY": True},
        "podspec": {"HostName": "h"},
        "external_network": False,
        "keep_archive": False,
    }
    assert environment.runtime_hash == labels.digest(["u", first_release])


@pytest.mark.parametrize(
    ("spec", "warning"),
    [
        ("podspec: {}", "spec.podspec is not a field of EnvironmentSpec; it belongs in `spec.runtime`"),
        ("tolerations: []", "it belongs in `spec.runtime.podspec`"),
        ("env: []", "it belongs in `spec.runtime.container`"),
        ("annotations: {}", "it belongs in `metadata`"),
        ("poolsze: 1", "did you mean poolsize?"),
        ("resources: {cpu: 1}", "it belongs in `requests` or `limits`"),
        ("builder: {poolsize: 1}", "it belongs in `spec`"),
        ("runtime: {image: i, containers: []}", "it belongs in `spec.runtime.podspec`"),
        ("runtime: {image: i, container: {port: 1}}", "did you mean ports?"),
        ("runtime: {image: i, podspec: {env: []}}", "an entry of `spec.runtime.podspec.containers`"),
        ("runtime: {image: i, podspec: {spec: {}}}", "such as `tolerations` at the top"),
        ("runtime: {image: i, podspec: {zzz: 1}}", "spec.runtime.podspec.zzz is not a field of PodSpec"),
        ("poolsize: 1, poolSize: 2", "spec.poolSize is ignored: poolsize is given twice"),
        ("runtime: {image: i, container: {args: [1.10]}}", "is read as '1.1'; quote it"),
        (
            "runtime: {image: i, container: {env: [{name: A, value: a}, {name: A, value: b}]}}",
            "spec.runtime.container.env[1] repeats 'A', and overrides entry 0",
        ),
        ("version: 2, poolsize: 7", "a pool of version 2 has 3 pods; set version: 3"),
    ],
)
def test_what_would_vanish_is_named_with_the_likely_fix(spec, warning):
    environment = parse(f"runtime: {{image: i}}, {spec}")
    [found] = environment.ignored
    assert found.endswith(warning) and not environment.error


def test_a_refused_environment_still_names_the_misplaced_field():
    environment = parse("image: i")
    assert environment.error == "spec.runtime.image is missing"
    assert environment.ignored[0].endswith("it belongs in `spec.runtime`")


def test_what_fissions_cli_writes_gets_no_warning():
    spec = "version: 2, poolsize: 3, builder: {container: {name: '', resources: {}}}, imagepullsecret: ''"
    assert parse(f"{spec}, runtime: {{image: i, podspec: {{containers: null}}}}").ignored == ()
