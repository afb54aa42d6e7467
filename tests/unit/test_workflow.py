"""The GitHub workflow, as far as it can be checked without GitHub."""

import yaml

from hack import ROOT


def test_the_checkout_has_the_history_from_which_the_upgrade_tests_take_releases():
    workflow = yaml.safe_load((ROOT / ".github/workflows/test.yaml").read_text())
    [checkout] = [step for step in workflow["jobs"]["test"]["steps"] if "/checkout@" in step.get("uses", "")]
    assert checkout["with"].get("fetch-depth") == 0
