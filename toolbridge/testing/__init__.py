"""Testing agents against a real Temporal server, with no model and no key. See docs/testing.md."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolbridge.providers.scripted import ScriptedModel, call

    from .comparing import Rehearsal
    from .harness import CrashReport, Harness
    from .rehearsal import rehearse

__all__ = ["CrashReport", "Harness", "Rehearsal", "ScriptedModel", "call", "rehearse"]


def __getattr__(name: str) -> Any:
    """Lazy, because pytest imports this package wherever toolbridge is installed."""
    if name in ("ScriptedModel", "call"):
        from toolbridge.providers import scripted

        return getattr(scripted, name)
    if name in ("CrashReport", "Harness"):
        from . import harness

        return getattr(harness, name)
    if name in ("Rehearsal", "rehearse"):
        from . import rehearsal

        return getattr(rehearsal, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
