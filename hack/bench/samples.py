"""Functions with real dependencies, zipped as an author would. Each says when its load began and ended."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hack import tools
from shared import labels
from shared.errors import UserError

SECRET, WORD = "login", "open-sesame"

SMALL = 'def main():\n    return {"word": "none"}\n'

_PYTHON = f"""
import time
began = time.time()
import boto3
word = open("/secrets/default/{SECRET}/word").read()
ended = time.time()

def main():
    return {{"began": began, "ended": ended, "word": word}}
"""

_NODEJS = f"""
const now = () => (performance.timeOrigin + performance.now()) / 1000;
const began = now();
for (const name of ["lodash", "rxjs", "date-fns", "core-js/stable/array"]) require(name);
const word = require("fs").readFileSync("/secrets/default/{SECRET}/word", "utf8");
const ended = now();

exports.main = async () => ({{status: 200, body: {{began, ended, word}}}});
"""


@dataclass(frozen=True)
class Sample:
    runtime: str
    file: str
    code: str
    install: Sequence[str]  # a command that fills the current folder

    @property
    def archive(self) -> Path:
        return tools.TOOLS / "samples" / f"{self.runtime}-{labels.digest([self.code, self.install[1:]])}.zip"


LARGE = (
    Sample(
        "python",
        "main.py",
        _PYTHON,
        (sys.executable, "-m", "pip", "install", "--target=.", "boto3==1.45.8", "botocore==1.45.8"),
    ),
    Sample(
        "nodejs",
        "main.js",
        _NODEJS,
        (
            *("npm", "install", "--prefix=.", "--ignore-scripts", "--no-audit"),
            *("lodash@4.17.21", "rxjs@7.8.1", "date-fns@4.1.0", "core-js@3.39.0"),
        ),
    ),
)


def build() -> None:
    """Makes the archives that are missing, which needs a network."""
    for sample in LARGE:
        if sample.archive.exists():
            continue
        sample.archive.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=sample.archive.parent) as scratch:
            (folder := Path(scratch, "code")).mkdir()
            try:
                subprocess.run(sample.install, cwd=folder, check=True, capture_output=True, timeout=600)
            except (OSError, subprocess.SubprocessError) as error:
                raise UserError(f"cannot make the {sample.runtime} package: {error}") from None
            (folder / sample.file).write_text(sample.code)
            Path(shutil.make_archive(str(folder), "zip", folder)).rename(sample.archive)
