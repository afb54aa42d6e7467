"""The manual, against the code and the chart."""

import functools
import re

import pytest
import yaml

import controller.settings
import webhook.settings
from controller.causes import RetireReason
from controller.core.pod_state import TRANSITIONS
from hack import ROOT
from shared import labels, settings

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
VALUES = yaml.safe_load((ROOT / "charts/warmpool/values.yaml").read_text())


def rows(heading):
    section = (ROOT / "docs/configuration.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("| `--")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


@pytest.mark.parametrize(
    ("heading", "module"), [("Controller", controller.settings), ("Webhook", webhook.settings)]
)
def test_each_setting_is_listed_with_its_default_and_fissions_variables(heading, module):
    table = rows("Both servers") + rows(heading)
    listed = {
        flag.strip("`"): (default.strip("`"), re.findall("`(.*?)`", names))
        for flag, default, _, names, _ in table
    }
    assert listed == {
        item.flag: (item.default, list(item.aliases)) for item in settings.describe(module.Settings)
    }
    for _, _, value, _, _ in table:
        if value:
            functools.reduce(dict.__getitem__, value.strip("`").split("."), VALUES)


def test_every_stored_name_and_every_reason_for_retiring_is_explained():
    manual = (ROOT / "docs/api.md").read_text() + (ROOT / "docs/functions.md").read_text()
    names = {v for v in vars(labels).values() if isinstance(v, str) and re.fullmatch(r"warmpool/.+", v)}
    assert not {name for name in (*names, *RetireReason) if f"`{name}`" not in manual}


def test_the_table_of_a_pods_phases_is_the_codes():
    section = (ROOT / "docs/architecture.md").read_text().split("## A pod's phases")[1].split("\n## ")[0]
    cells = [line.split("|") for line in section.splitlines() if line.startswith("| `")]
    listed = {row[1].strip(" `"): set(re.findall("`(.*?)`", row[3])) for row in cells}
    assert listed == {phase.value: {item.value for item in after} for phase, after in TRANSITIONS.items()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
