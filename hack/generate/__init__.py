"""Writes the files that repeat the settings: `python -m hack.generate`.

A flag's default, limits and help come from its program's `Settings`. The chart's values, and the flag that
each one sets, come from `values.py`.
"""

from pathlib import Path

from hack import ROOT
from hack.generate import chart, manual
from hack.generate.values import VALUES


def files() -> dict[Path, str]:
    """What each generated file should hold."""
    page = ROOT / "docs/configuration.md"
    return {
        ROOT / "charts/warmpool/values.yaml": chart.values_yaml(VALUES),
        ROOT / "charts/warmpool/values.schema.json": chart.values_schema(VALUES),
        page: manual.with_tables(page.read_text(), VALUES),
    }
