import json
import subprocess

import pytest

from hack import tools
from shared.podspec import documents, scalars

PLAIN = """22:30 1:2:3.5 2024-01-02 2024-01-02T03:04:05Z = y N yes Off oN tRUE ~ null nULL 0 -0 +5 007
0755 089 0o17 0O17 0x1F -0x1f 0X1F 0b11 0b2 1_000 _1 1_ 1e3 1E-2 1.e2 .5 -.5 1. 1.10 1.2.3 1e 1e999 1,000
500m 1Gi 9223372036854775807 99999999999999999999 0x 0e0 inf .Nan ٣""".split()  # noqa: SIM905


def kubectl(text):
    command = [tools.prefix("local") / "bin/kubectl", "label", "--local", "-f", "-", "-o", "json", "a=b"]
    head = "apiVersion: example.com/v1\nkind: Any\nmetadata: {name: a}\n"
    done = subprocess.run(command, input=head + text, capture_output=True, text=True, env={}, check=True)
    return json.loads(done.stdout)["spec"]


def typed(values):
    return [(value, isinstance(value, bool)) for value in values]


def test_scalars_and_keys_mean_what_they_mean_to_kubectl(tmp_path):
    values = "".join(f"  - {text}\n" for text in PLAIN)
    keys = "".join(f"  - {text}: x\n" for text in PLAIN if text not in ("~", "null"))
    (path := tmp_path / "file").write_text(f"spec:\n{values}{keys}")
    [ours] = documents.load(str(path))
    assert typed(ours["spec"]) == typed(kubectl(path.read_text()))


def test_text_that_we_write_is_still_text_to_kubectl():
    assert kubectl(documents.dump({"spec": PLAIN})) == PLAIN


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "true"),
        (10**7, "10000000"),
        (2.0, "2"),
        (3.14159265, "3.1415927"),
        (1234567.5, "1.2345675e+06"),
    ],
)
def test_a_number_in_place_of_text_is_spelt_as_by_go(value, text):
    assert scalars.as_text(value) == text
