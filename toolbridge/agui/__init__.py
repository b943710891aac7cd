"""A chat for a web front end, in the AG-UI protocol. It needs the `agui` extra; see docs/agui.md."""

from toolbridge.extras import needs_extra

with needs_extra("agui"):
    from .routes import chat_router

__all__ = ["chat_router"]
