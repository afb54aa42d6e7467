"""Functions with real dependencies. Each says when it was unpacked, and when its load began and ended."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from aiohttp import web

from hack import tools
from hack.node import configuration
from shared import labels, serving
from shared.errors import UserError

SECRET, WORD = "login", "open-sesame"
SMALL = 'def main():\n    return {"word": "none"}\n'
# By the module that each imports
REQUIREMENTS = {"boto3": ["boto3==1.45.8", "botocore==1.45.8"], "pandas": ["pandas==2.2.3", "numpy==2.2.6"]}

_PYTHON = """
import os, time
began = time.time()
import {module}
word = open("/secrets/default/{secret}/word").read()
ended = time.time()

def main():
    return dict(written=os.stat(__file__).st_ctime, began=began, ended=ended, word=word)
"""

_NODEJS = f"""
const now = () => (performance.timeOrigin + performance.now()) / 1000;
const began = now();
for (const name of ["lodash", "rxjs", "date-fns", "core-js/stable/array"]) require(name);
const word = require("fs").readFileSync("/secrets/default/{SECRET}/word", "utf8");
const ended = now();

exports.main = async () => ({{status: 200, body: {{began, ended, word}}}});
"""
_MODULES = ("lodash@4.17.21", "rxjs@7.8.1", "date-fns@4.1.0", "core-js@3.39.0")

_FOLDER = tools.TOOLS / "samples" / labels.digest([REQUIREMENTS, _NODEJS, _MODULES])
_PORT = 8099
NODEJS = _FOLDER / "nodejs.zip"


def source(module: str) -> dict[str, str]:
    """For Fission's builder, which has no network but for `wheels_served`."""
    where = ["--no-index", f"--find-links http://{configuration.ADDRESS}:{_PORT}/"]
    lines = [*where, f"--trusted-host {configuration.ADDRESS}", *REQUIREMENTS[module]]
    return {"main.py": _PYTHON.format(module=module, secret=SECRET), "requirements.txt": "\n".join(lines)}


@contextlib.asynccontextmanager
async def wheels_served() -> AsyncIterator[None]:
    """From inside a node."""
    app = web.Application()
    app.router.add_static("/", _FOLDER, show_index=True)
    async with serving.listen(app, configuration.ADDRESS, _PORT):
        yield


def download() -> None:
    """What is missing, which needs a network."""
    if NODEJS.exists():
        return
    _FOLDER.mkdir(parents=True, exist_ok=True)
    for requirements in REQUIREMENTS.values():
        _run([sys.executable, "-m", "pip", "download", "--only-binary=:all:", *requirements], _FOLDER)
    with tempfile.TemporaryDirectory(dir=_FOLDER) as scratch:
        (folder := Path(scratch, "code")).mkdir()
        _run(["npm", "install", "--prefix=.", "--ignore-scripts", "--no-audit", *_MODULES], folder)
        (folder / "main.js").write_text(_NODEJS)
        Path(shutil.make_archive(str(folder), "zip", folder)).rename(NODEJS)


def _run(command: Sequence[str], folder: Path) -> None:
    try:
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=600)
    except (OSError, subprocess.SubprocessError) as error:
        raise UserError(f"cannot download the samples' dependencies: {error}") from None
