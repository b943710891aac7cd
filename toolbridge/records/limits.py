"""Sizes that keep every payload under Temporal's 2 MiB. docs/reference.md lists them for users."""

import json

from .text import compact_json, well_formed

PROMPT_BYTES = 500_000
HISTORY_BYTES = 500_000
INSTRUCTION_BYTES = 200_000  # from a hook
CONTEXT_BYTES = 16_000
ID_BYTES = 200
QUEUED_MESSAGES = 100
QUEUED_BYTES = 1_000_000
QUEUED_CHARS_SHOWN = 2_500  # of each, so that a full queue fits a query's answer

CALLS_PER_TURN = 128
ARGUMENT_BYTES = 100_000
ARGUMENT_DEPTH = 32
ANSWER_CHARS = 250_000
TURN_BYTES = 1_000_000
PLANNED_TURN_BYTES = 2_050_000  # with its plans, which hold the arguments again and their defaults

SHOWN_CHARS = 20_000  # of a text file, and by default of a result
RESULT_CHARS = 200_000
REPORT_CHARS = 300_000  # a result's beginning and its whole; a character takes up to 6 bytes as JSON
RESULT_CHARS_PER_TURN = 2_000_000
LONG_TEXTS = 200
CONTEXT_BUDGET_BYTES = 4_000_000
SUMMARY_CHARS = 12_000
PROBES = 64  # in one search for what a model refuses
WARNINGS = 20  # in a result

FILE_BYTES = 20_000_000
FILE_PIXELS = 80_000_000
WEB_IMAGE_PIXELS = 25_000_000  # WebP and AVIF
IMAGE_SIDE_PIXELS = 65_535  # each row costs memory, however narrow
FILE_NAME_CHARS = 100
UPLOAD_BYTES = 50_000_000  # of files in one request to the console
THREAD_BYTES = 100_000_000  # of an AG-UI request, in which a browser sends the whole thread again
FILES_AT_ONCE = 10  # in a message or a result
FILES_IN_VIEW = 20  # Anthropic takes more only if they are smaller
FILE_BYTES_IN_VIEW = 14_000_000  # in base64, within the 20 MB that every vendor takes

STAFF_MESSAGE_BYTES = 20_000
COMPLETION_BYTES = 500_000
CHILDREN_PER_TURN = 10
CHILD_DEPTH = 3
SAGA_STEPS = 10
KEPT_RESULT_BYTES = 150_000  # for an undo or a later step, as JSON; all of a saga's must fit one payload

EDITS_PER_CALL = 10
NAME_CHARS = 200
GROUPS_CHARS = 8_000
NOTE_CHARS = 2_000  # previews, reasons and error messages

PAGE_BYTES = 500_000


def require_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"The {name} is {size:,} bytes; the limit on {name} size is {limit:,}.")


def require_text(name: str, text: str, limit: int) -> str:
    """Return the text fit for storing. Its size is taken as JSON, where a NUL is six bytes."""
    text = well_formed(text)
    require_size(name, len(compact_json(text).encode()) - len('""'), limit)
    return text


def require_plain_json(name: str, value: object, limit: int) -> None:
    """Refuse a value that storing would change, or that is too large or too deep to store."""
    level = [value]
    for _ in range(ARGUMENT_DEPTH):
        containers = (v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list))
        if not (level := [item for container in containers for item in container]):
            break
    if any(isinstance(item, dict | list) for item in level):
        raise ValueError(f"The {name} is nested too deeply; the limit is {ARGUMENT_DEPTH} levels.")
    try:
        size = len(json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode())
    except UnicodeEncodeError:
        raise ValueError(f"The {name} holds a lone surrogate, which is not text.") from None
    except ValueError:
        raise ValueError(f"The {name} holds NaN or Infinity; use finite numbers.") from None
    except TypeError as error:
        raise ValueError(f"The {name} must be JSON: {error}.") from None
    require_size(name, size, limit)
