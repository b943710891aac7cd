"""What can go wrong on the way to Slack, Temporal or the store."""

from aiohttp import ClientError
from slack_sdk.errors import SlackApiError, SlackClientError

from toolbridge.errors import ToolbridgeError

FAILURES = (SlackClientError, ClientError, TimeoutError, ToolbridgeError)


def cause_of(error: Exception) -> str:
    """Slack's own code, such as `channel_not_found`, without the rest of its reply."""
    if isinstance(error, SlackApiError):
        reply = getattr(error.response, "data", None)
        return str(reply.get("error")) if isinstance(reply, dict) else "Slack's reply was not JSON."
    return str(error) or type(error).__name__
