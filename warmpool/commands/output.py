"""Prints lines and tables: in colour on a terminal, else plain. No text can drive the terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import orjson

from shared.errors import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

GOOD, DOUBTFUL, BAD, FAINT, STRONG = "green", "yellow", "red", "dim", "bold"
GAP = 3
NAMED = 5  # in a list; the rest are counted

T = TypeVar("T")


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
        from rich import get_console

        get_console().print(_rich(page))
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

    with Live(auto_refresh=False) as live:
        yield lambda page: live.update(_rich(page), refresh=True)


def plain(page: Page) -> str:
    return "\n".join("".join(cell.text for cell in line).rstrip() for line in _lines(page))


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


def by_cause(troubles: Iterable[tuple[str, T]]) -> list[tuple[str, T]]:
    """Says a cause once: from pairs of a name and a cause, one pair for each cause, with all its names."""
    names: dict[T, list[str]] = {}
    for name, cause in troubles:
        names.setdefault(cause, []).append(name)
    return [(listed(list(dict.fromkeys(found))), cause) for cause, found in names.items()]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
    return ", ".join(names[:NAMED]) + more


def _lines(page: Page) -> Iterator[list[Styled]]:
    """Every cell but a line's last is padded to the width of its column."""
    for block in page:
        table = block if isinstance(block, Table) else Table((), [[block]])
        header = [[Styled(name, STRONG) for name in table.header]] if table.header else []
        rows = [list(map(_safe, row)) for row in (*header, *table.rows)]
        widths = [max(len(cell.text) for cell in column) + GAP for column in zip(*rows, strict=True)]
        for *cells, last in rows:
            padded = zip(cells, widths, strict=False)
            yield [*(Styled(cell.text.ljust(width), cell.style) for cell, width in padded), last]


def _safe(cell: Cell) -> Styled:
    return Styled(printable(cell.text), cell.style) if isinstance(cell, Styled) else _safe(Styled(str(cell)))


def _rich(page: Page) -> "RenderableType":
    """The last cell wraps within its column if that is wide enough. Nothing is ever cut off."""
    from rich import console, get_console, table, text

    lines: list[RenderableType] = []
    for *cells, last in _lines(page):
        start = text.Text.assemble(*((cell.text, cell.style) for cell in cells))
        end = text.Text.assemble((last.text, last.style))
        if 0 < len(start) < get_console().width / 2:
            indent = table.Column(width=len(start), no_wrap=True)
            lines.append(grid := table.Table.grid(indent, table.Column(overflow="fold")))
            grid.add_row(start, end)
        else:
            lines.append(start + end)
    return console.Group(*lines)
