"""Text for the Temporal UI, which renders some of it as Markdown."""

import re

from toolbridge.records.text import visible


def label(text: str) -> str:
    """One line within the 200 bytes that Temporal gives a summary."""
    encoded = visible(" ".join(text[:400].split())).encode()
    return encoded.decode() if len(encoded) <= 160 else encoded[:157].decode(errors="ignore") + "…"


def unformatted(text: str) -> str:
    """For a workflow's summary, which the Temporal UI renders as Markdown. Other labels it shows as text."""
    return re.sub(r"[\\`*_\[\]<>&~^$]|:(?=\S)", r"\\\g<0>", visible(text))


def fenced(text: str) -> str:
    """The Temporal UI renders details as Markdown; in a fence longer than any inside, text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
