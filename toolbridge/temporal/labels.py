"""Text for the Temporal UI, which renders some of it as Markdown."""

import json
import re

from toolbridge.records.runs import About
from toolbridge.records.text import visible

# Temporal takes 400 bytes, counted after JSON has escaped the text and encryption has added up to 230.
_ESCAPED_BYTES = 170


def label(text: str) -> str:
    """One line that fits a summary."""
    line = visible(" ".join(text[:400].split()))[:_ESCAPED_BYTES]
    while len(json.dumps(line)) > _ESCAPED_BYTES:
        line = line[:-2] + "…"
    return line


def unformatted(text: str) -> str:
    """For a workflow's summary, which the Temporal UI renders as Markdown. Other labels it shows as text."""
    return re.sub(r"[\\`*_\[\]<>&~^$]|:(?=\S)", r"\\\g<0>", visible(text))


def run_summary(about: About) -> str:
    """It is written before any guard has run and cannot be changed, so it has none of the user's words."""
    return label(unformatted(f"{'Chat with' if about.chat else 'Run of'} {about.agent}"))


def fenced(text: str) -> str:
    """The Temporal UI renders details as Markdown; in a fence longer than any inside, text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
