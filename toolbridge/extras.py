"""Importing what is installed only on request."""

from collections.abc import Iterator
from contextlib import contextmanager

from toolbridge.errors import ToolbridgeError


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ToolbridgeError(
            f'The {name} extra is not installed ({error}). Install it: pip install "toolbridge[{name}]"'
        ) from None
