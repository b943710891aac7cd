"""Tool names that every vendor accepts, and the way back from them."""

import re
from collections import Counter
from collections.abc import Iterable

from toolbridge.records.base import digest

_LONGEST = 64


def legal_name(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if not re.match(r"[A-Za-z_]", plain):
        plain = f"_{plain}"
    return plain if len(plain) <= _LONGEST else _distinct(plain, name)


def _distinct(plain: str, name: str) -> str:
    return f"{plain[: _LONGEST - 13]}_{digest(name)[:12]}"


class ToolNames:
    """A legal name stands for itself. The mapping does not depend on the order of the tools."""

    def __init__(self, declared: Iterable[str]) -> None:
        legal = {name: legal_name(name) for name in declared}
        claims = Counter(legal.values())
        self._wire = {
            name: plain if plain == name or claims[plain] == 1 else _distinct(plain, name)
            for name, plain in legal.items()
        }
        self._declared = {wire: name for name, wire in self._wire.items()}

    def wire(self, name: str) -> str:
        """History can also name tools that were removed or never existed."""
        if name in self._wire:
            return self._wire[name]
        plain = legal_name(name)
        return _distinct(plain, name) if plain in self._declared else plain

    def declared(self, wire: str) -> str:
        return self._declared.get(wire, wire)
