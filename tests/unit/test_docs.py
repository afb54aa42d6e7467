"""The manual, against the code."""

import re

import pytest

from controller.causes import RetireReason
from controller.core.pod.state import TRANSITIONS
from hack import ROOT
from shared import labels

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "charts/warmpool/README.md"]


def test_every_stored_name_and_every_reason_for_retiring_is_explained():
    manual = (ROOT / "docs/api.md").read_text() + (ROOT / "docs/functions.md").read_text()
    names = {v for v in vars(labels).values() if isinstance(v, str) and re.fullmatch(r"warmpool/.+", v)}
    assert not {name for name in (*names, *RetireReason) if f"`{name}`" not in manual}


def test_the_table_of_a_pods_phases_is_the_codes():
    section = (ROOT / "docs/architecture.md").read_text().split("## A pod's phases")[1].split("\n## ")[0]
    cells = [line.split("|") for line in section.splitlines() if line.startswith("| `")]
    listed = {row[1].strip(" `"): set(re.findall("`(.*?)`", row[3])) for row in cells}
    assert listed == {phase.value: {item.value for item in after} for phase, after in TRANSITIONS.items()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
