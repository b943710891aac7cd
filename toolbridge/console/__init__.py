"""The web console: an inbox for the people who approve, runs, costs and a JSON API."""

from .server import Console, serve_console

__all__ = ["Console", "serve_console"]
