"""Requests in Slack's channels, and decisions from their buttons. docs/slack.md is the manual."""

from .serving import serve_slack

__all__ = ["serve_slack"]
