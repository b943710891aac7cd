"""What can go wrong on the way to Slack, Temporal or the store."""

from aiohttp import ClientError
from slack_sdk.errors import SlackApiError, SlackClientError

from toolbridge.errors import ToolbridgeError

FAILURES = (SlackClientError, ClientError, TimeoutError, ToolbridgeError)
_ABOUT_A_CHANNEL = {
    *("channel_not_found", "not_in_channel", "is_archived", "restricted_action", "ratelimited"),
    *("invalid_auth", "token_revoked", "account_inactive", "missing_scope"),
}


def is_about_one_message(error: Exception) -> bool:
    return isinstance(error, SlackApiError) and cause_of(error) not in _ABOUT_A_CHANNEL


def cause_of(error: Exception) -> str:
    """Slack's own code, such as `channel_not_found`, without the rest of its reply."""
    if isinstance(error, SlackApiError):
        reply = getattr(error.response, "data", None)
        return str(reply.get("error")) if isinstance(reply, dict) else "Slack's reply was not JSON."
    return str(error) or type(error).__name__
