"""Reads a table with a row for each function and a column for each minute, as Azure publishes its calls."""

import csv
import gzip
import random
import re
from pathlib import Path
from typing import NamedTuple

from shared.errors import UserError

_MINUTE = re.compile(r"(?:minute_)?(\d+)", re.IGNORECASE)


class Trace(NamedTuple):
    calls: list[list[float]]  # each function's, in seconds and in order
    seconds: float


def read(file: Path) -> Trace:
    """Calls fall at random within their minute. Only its first and last are kept: no pod goes between."""
    try:
        data = file.read_bytes()
        text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
        header, *rows = filter(any, csv.reader(text.splitlines()))
    except (OSError, EOFError, ValueError, csv.Error) as error:
        raise UserError(f"cannot read a trace from {file}: {error}") from None
    named = ((_MINUTE.fullmatch(name.strip()), column) for column, name in enumerate(header))
    if not (columns := [column for _, column in sorted((int(m[1]), column) for m, column in named if m)]):
        raise UserError(f"{file} has no columns such as minute_1 or 1, separated by commas")
    chance, calls = random.Random(1), []
    for number, row in enumerate(rows, 2):
        if len(row) != len(header) or not all(row[column].strip().isdecimal() for column in columns):
            raise UserError(f"row {number} of {file} does not have a whole number for each minute")
        counts = (int(row[column]) for column in columns)
        calls.append([60 * (at + part) for at, count in enumerate(counts) for part in _ends(count, chance)])
    if not any(calls):
        raise UserError(f"{file} has no calls")
    return Trace(list(filter(None, calls)), 60 * len(columns))


def _ends(count: int, chance: random.Random) -> list[float]:
    """The least and the greatest of so many random fractions."""
    if count < 2:
        return [chance.random()] if count else []
    last = chance.random() ** (1 / count)
    return [last * (1 - chance.random() ** (1 / (count - 1))), last]
