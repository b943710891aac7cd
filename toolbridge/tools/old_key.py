"""Declaring where a tool's keys were held before."""

from dataclasses import dataclass
from typing import Any

from .approval import Hook
from .options import require_hook


@dataclass(frozen=True, kw_only=True)
class OldKey:
    """What was done or attempted under this key counts as if it had been under the tool's own."""

    tool: str | None = None
    """The name that the tool had, if it was another."""
    key: Hook[Any, object] | None = None
    """The `key` that it had, if it was another."""
    tenant: bool = True
    """`False` if its runs had no tenant then."""

    def __post_init__(self) -> None:
        require_hook("OldKey's key", self.key)
        if not (isinstance(self.tool, str | None) and isinstance(self.tenant, bool)):
            raise TypeError("OldKey's tool is a name, and its tenant is True or False.")
        if self.tenant and not (self.tool or self.key):
            raise ValueError("OldKey must say what was different: its tool, its key, or tenant=False.")
