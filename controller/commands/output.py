"""Prints lines and tables: in colour on a terminal, else plain. No text can drive the terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import orjson

from shared.errors import printable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

GOOD, DOUBTFUL, BAD, FAINT, STRONG = "green", "yellow", "red", "dim", "bold"
GAP = 3


@dataclass(frozen=True)
class Styled:
    text: str
    style: str = ""


Cell = str | int | Styled


@dataclass(frozen=True)
class Table:
    """Only the last column may be long. `header` may be empty."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


Page = Sequence[Cell | Table]


def show(page: Page) -> None:
    if sys.stdout.isatty():
        _console().print(_rich(page))
    else:
        print(plain(page))


def show_json(value: object) -> None:
    print(as_json(value, orjson.OPT_INDENT_2))


def as_json(value: object, option: int = 0) -> str:
    """JSON itself escapes only the first 32 characters that a terminal obeys."""
    text = orjson.dumps(value, option=option).decode()
    return text.translate({code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)})


@contextlib.contextmanager
def screen() -> Iterator[Callable[[Page], None]]:
    """For a terminal: each page replaces the last."""
    from rich.live import Live

    with Live(console=_console(), auto_refresh=False) as live:
        yield lambda page: live.update(_rich(page), refresh=True)


def plain(page: Page) -> str:
    lines = []
    for block in page:
        rows = [[cell.text for cell in row] for row in _rows(block)]
        widths = [max(map(len, column)) + GAP for column in zip(*rows, strict=True)]
        lines += ["".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines)


def span(seconds: float) -> str:
    """Such as 4.2ms, 1.5s, 1m30s, 3h05m or 12d."""
    whole = int(seconds := max(0, seconds))
    if seconds < 1:
        return f"{seconds * 1000:.{1 if 0 < seconds < 0.01 else 0}f}ms"
    if seconds < 60:
        return f"{seconds:.1f}s" if seconds < 10 else f"{whole}s"
    if seconds < 3600:
        return f"{whole // 60}m{whole % 60:02}s"
    return f"{whole // 3600}h{whole // 60 % 60:02}m" if seconds < 2 * 86400 else f"{whole // 86400}d"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _rows(block: Cell | Table) -> list[list[Styled]]:
    table = block if isinstance(block, Table) else Table((), [[block]])
    header = [[Styled(name, STRONG) for name in table.header]] if table.header else []
    return [list(map(_safe, row)) for row in (*header, *table.rows)]


def _safe(cell: Cell) -> Styled:
    return Styled(printable(cell.text), cell.style) if isinstance(cell, Styled) else _safe(Styled(str(cell)))


def _console() -> "Console":
    from rich.console import Console

    return Console()


def _rich(page: Page) -> "RenderableType":
    from rich import console, table, text

    grids = []
    for rows in filter(None, map(_rows, page)):
        grids.append(grid := table.Table.grid(padding=(0, GAP)))
        for index in range(len(rows[0])):
            grid.add_column(no_wrap=index < len(rows[0]) - 1, overflow="fold")
        for row in rows:
            grid.add_row(*(text.Text(cell.text or " ", cell.style) for cell in row))
    return console.Group(*grids)
