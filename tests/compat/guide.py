"""Runs docs/migrating.md as it is written, a section at a time."""

import re

from hack import ROOT
from hack.fission import NAMESPACE
from hack.node.cluster import CHART

GUIDE = ROOT / "docs/migrating.md"
TEAM = "team"  # a second namespace of functions


def blocks_of(page, heading, language="sh"):
    text = page.read_text()
    (section,) = re.findall(rf"^#+ (?:\d\. )?{re.escape(heading)}\n(.*?)(?=^##|\Z)", text, re.M | re.S)
    found = re.findall(rf"^```{language}\n(.*?)^```", section, re.M | re.S)
    assert found, f"no {language} under {heading}"
    return found


def blocks(heading, language="sh"):
    return "".join(blocks_of(GUIDE, heading, language))


async def follow(site, folder, heading):
    """Commands run in `folder`, where Helm also keeps its plugins."""
    variables = {
        "FISSION_RELEASE": "fission",
        "FISSION_NAMESPACE": NAMESPACE,
        "FUNCTION_NAMESPACES": f"{TEAM},{site.name}",
        "FISSION_CHART": site.release.chart,
        "WARMPOOL_CHART": CHART,
        "WARMPOOL_IMAGE": "warmpool",
        "HELM_DATA_HOME": folder,
        "PYTHONPATH": ROOT,
    }
    script = 'warmpool() { python -m warmpool "$@"; }\n' + blocks(heading)
    settings = [f"{name}={value}" for name, value in variables.items()]
    return await site.run(
        "env", "-C", folder, *settings, "bash", "-euo", "pipefail", "-c", script, timeout=600
    )
