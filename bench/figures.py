"""Printing measurements as Markdown."""

import statistics
from collections.abc import Iterable, Sequence


def spread(samples: Sequence[float], digits: int = 1) -> str:
    """The median, and the range."""
    low, middle, high = (f"{n:.{digits}f}" for n in (min(samples), statistics.median(samples), max(samples)))
    return f"{middle} ({low} to {high})"


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (heading, ["---"] * len(heading), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
