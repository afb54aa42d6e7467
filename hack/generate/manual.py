"""Renders the tables of docs/configuration.md. The prose around them is written by hand."""

import re

import controller.settings
import webhook.settings
from hack.generate import schemas
from hack.generate.tree import Group, explain
from shared.admission import AdmissionSettings
from shared.settings import Setting, describe

HEADER = "| Flag | Default | Chart value | Other variables | Meaning |\n|---|---|---|---|---|\n"
FURTHER_READING = {
    "--staging-budget": "[Staging](capacity.md#staging)",
    "--rollout": "[Updating](updating.md#immediate-and-safe)",
    "--max-provisioned": "[Provisioned pods](capacity.md#provisioned-pods)",
    "--load-before-timers": "[Timers](capacity.md#timers)",
    "--function-resources": "[Resources for one function](capacity.md#resources-for-one-function)",
    "--refresh-rate": "[Background loads](updating.md#background-loads)",
}


def with_tables(page: str, values: Group) -> str:
    """Replaces the page's tables, in order: both servers', the controller's and the webhook's."""
    common = describe(AdmissionSettings)
    own = (describe(program.Settings) for program in (controller.settings, webhook.settings))
    groups = [common, *([item for item in items if item not in common] for items in own)]
    tables = [HEADER + "".join(_row(item, values) for item in group) for group in groups]
    prose = re.split(r"(?m)(?:^\|.*\n)+", page)
    return "".join(text + table for text, table in zip(prose, [*tables, ""], strict=True))


def _row(setting: Setting, values: Group) -> str:
    paths = [path for path, value in values.walk() if setting in value.sets]
    meaning = re.sub(r"--[a-z-]+", r"`\g<0>`", explain(setting.help, schemas.of(setting.parse)))
    if link := FURTHER_READING.get(setting.flag):
        meaning += f" See {link}."
    cells = [_code(setting.flag), _code(setting.default), _code(*paths), _code(*setting.aliases), meaning]
    return "".join(f"| {cell} " if cell else "| " for cell in cells) + "|\n"


def _code(*names: str) -> str:
    return ", ".join(f"`{name}`" for name in names if name)
