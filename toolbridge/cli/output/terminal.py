"""Printing to a terminal or a pipe. Outside text is never read as markup or as escapes."""

import json
import sys
from typing import TYPE_CHECKING, Any

from toolbridge.records.text import visible

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 1_000  # a pipe gets whole lines
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=width)


def text(*parts: str | tuple[str, str]) -> "Text":
    """Each part is a string, or a string and its style. None of it is read as markup or escapes."""
    from rich.text import Text

    return Text.assemble(*(visible(p) if isinstance(p, str) else (visible(p[0]), p[1]) for p in parts))


def say(*parts: str | tuple[str, str], stderr: bool = False) -> None:
    console(stderr=stderr).print(text(*parts), soft_wrap=True)


def table(headings: list[str], rows: list[list[str]]) -> None:
    """Only the last column wraps. The others hold IDs and figures, so a narrow terminal is overrun."""
    from rich.table import Column, Table

    shown = Table(*(Column(name, no_wrap=True) for name in headings[:-1]), box=None, pad_edge=False)
    shown.add_column(headings[-1], overflow="fold")
    for row in rows:
        shown.add_row(*map(text, row))
    *whole, last = (
        max(text(cell).cell_len for cell in column) for column in zip(headings, *rows, strict=True)
    )
    screen = console()
    screen.width = max(screen.width, sum(whole) + 2 * len(whole) + min(last, 20))
    screen.print(shown)


def print_json(value: Any) -> None:
    """ASCII only, so that nothing in it can reach a terminal as an escape."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


def interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()
