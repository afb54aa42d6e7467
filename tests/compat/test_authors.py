"""The guide for function authors, as it is written."""

import asyncio
import re

from hack import ROOT
from hack.fission import NAMESPACE, load_runtimes
from hack.node import images
from tests.compat.site import SECRET


async def test_every_command_of_the_guide_does_what_the_guide_says(site, tmp_path):
    await site.configure()
    await site.pool("python", image=(await asyncio.to_thread(load_runtimes, site.node))["python"], poolsize=2)
    # Main's builder manager races with `function update`. Its own CLI tries again, and v1.27's does not.
    cli = f'{site.release.programs}/fission-cli "$@"'
    again = f"|| {cli}" if site.release.has_kind("functionversions") else ""
    commands = f"""
        warmpool() {{ python -m warmpool "$@"; }}
        fission() {{ {cli} {again}; }}
    """
    variables = [
        *(f"PYTHONPATH={ROOT}", "PIP_NO_INDEX=1", f"PIP_FIND_LINKS={images.CACHE / 'wheels'}"),
        *(f"FISSION_NAMESPACE={NAMESPACE}", f"FISSION_INTERNAL_AUTH_SECRET={SECRET}"),
    ]
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/functions.md").read_text(), re.M | re.S)
    expected = [
        ["Hello! Easter is on 2030-04-21."],
        ["Welcome! Easter"],
        ["condition met", "Welcome! Easter is on 2031-04-13."],
        ["greet", "RESERVED-BY"],
        ["] called"],
        ["exited with code 3", "Its log:", "] about to crash"],
    ]
    try:
        for block, texts in zip(blocks, expected, strict=True):
            shell = ("bash", "-euo", "pipefail", "-c", commands + block)
            output = await site.run("env", "-C", tmp_path, *variables, *shell, timeout=300)
            assert [text for text in texts if text not in output] == [], output
    finally:
        await site.delete("Environment", "python")
