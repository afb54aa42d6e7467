"""The page for function authors, as it is written."""

import asyncio
import shutil

import pytest

from hack import ROOT
from hack.fission import NAMESPACE, builder_archive, load_image, load_runtimes
from hack.node import images
from shared.errors import UserError
from tests.compat import guide
from tests.compat.site import SECRET

PAGE = ROOT / "docs/functions.md"
WHEELS = images.CACHE / "wheels"


async def follow(site, folder, heading, expected):
    """Runs each block of the section, whose output must hold the texts that are expected of it."""
    # Main's builder manager races with `function update`. Its own CLI tries again, and v1.27's does not.
    cli = f'{site.release.programs}/fission-cli "$@"'
    again = f"|| {cli}" if site.release.has_kind("functionversions") else ""
    commands = f"""
        exec 2>&1
        warmpool() {{ python -m warmpool "$@"; }}
        fission() {{ {cli} {again}; }}
        git() {{ command git -c user.name=Author -c user.email=author@example.com "$@"; }}
    """
    variables = [
        *(f"PYTHONPATH={ROOT}", "PIP_NO_INDEX=1", f"PIP_FIND_LINKS={WHEELS}"),
        *(f"FISSION_NAMESPACE={NAMESPACE}", f"FISSION_INTERNAL_AUTH_SECRET={SECRET}"),
    ]
    for block, texts in zip(guide.blocks_of(PAGE, heading), expected, strict=True):
        shell = ("bash", "-euo", "pipefail", "-c", commands + block)
        output = await site.run("env", "-C", folder, *variables, *shell, timeout=300)
        print(output)
        assert [text for text in texts if text not in output] == [], output


async def test_every_command_of_the_guide_does_what_the_guide_says(site, tmp_path):
    await site.configure()
    await site.pool("python", image=(await asyncio.to_thread(load_runtimes, site.node))["python"], poolsize=2)
    expected = [
        ["Hello! Easter is on 2030-04-21."],
        ["Welcome! Easter"],
        ["Function default/greet serves", "Welcome! Easter is on 2031-04-13."],
        ["greet", "RESERVED-BY"],
        ["] called"],
        ["exited with code 3", "Its log:", "] about to crash"],
    ]
    try:
        await follow(site, tmp_path, "A first function", expected)
    finally:
        await site.delete("Environment", "python")


async def test_a_team_ships_through_the_builder_and_the_gate_speaks_of_each_new_build(site, tmp_path):
    try:
        archive = builder_archive()
    except UserError as missing:
        pytest.skip(str(missing))
    await site.configure(controller={"probation": "5s"})
    runtime = (await asyncio.to_thread(load_runtimes, site.node))["python"]
    builder = {"image": await asyncio.to_thread(load_image, site.node, archive)}
    await site.pool("python", image=runtime, poolsize=2, builder=builder)

    folder = shutil.copytree(ROOT / "examples/shipping", tmp_path / "shipping")
    shutil.copy(max(WHEELS.glob("cronsim-*.whl")), folder / "hours")  # the node has no network
    with (folder / "hours/requirements.txt").open("a") as requirements:
        requirements.write("--no-index\n--find-links ./\n")
    # A build takes seconds, so after a gate that passed on the one before, `invoke` would give the old hour.
    expected = [
        ["At 09:00 on Monday"],
        ["At 10:00 on Monday"],
        ["failed its check", "The pipeline stops here", "At 10:00 on Monday", "RolledBack"],
        ["At 09:00 on Monday"],
    ]
    try:
        await follow(site, folder, "Shipping a function", expected)
    finally:
        await site.delete("Environment", "python")
