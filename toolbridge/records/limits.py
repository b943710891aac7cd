"""Sizes that keep every payload under Temporal's 2 MiB. docs/reference.md lists them for users."""

from .text import well_formed

PROMPT_BYTES = 500_000
CONTEXT_BYTES = 16_000
ID_BYTES = 200
QUEUED_MESSAGES = 100
QUEUED_BYTES = 1_000_000

CALLS_PER_TURN = 128
ARGUMENT_BYTES = 200_000
ARGUMENT_DEPTH = 32
TURN_BYTES = 1_000_000

RESULT_CHARS = 200_000  # a character takes up to 6 bytes as JSON
RESULT_CHARS_PER_TURN = 2_000_000
CONTEXT_BUDGET_BYTES = 4_000_000

NAME_CHARS = 200
NOTE_CHARS = 2_000  # previews, reasons and error messages

PAGE_BYTES = 500_000


def require_within(name: str, text: str, limit: int) -> str:
    """Return the text fit for storing, or refuse it by the limit's name."""
    text = well_formed(text)
    if (size := len(text.encode())) > limit:
        raise ValueError(f"The {name} is {size:,} bytes; the limit on {name} size is {limit:,}.")
    return text
