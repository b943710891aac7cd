"""Running the Slack app inside someone else's event loop."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing

from aiohttp import web
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_sdk.http_retry.builtin_async_handlers import AsyncRateLimitErrorRetryHandler
from slack_sdk.web.async_client import AsyncWebClient

from toolbridge.client.client import Client
from toolbridge.errors import ToolbridgeError
from toolbridge.reviewers.reader import Reader
from toolbridge.reviewers.settings import reviewers_file
from toolbridge.settings import read_settings

from .board import Board
from .clicks import Clicks
from .failures import FAILURES, cause_of
from .settings import SlackSettings

_PATH = "/slack/events"


@asynccontextmanager
async def serve_slack(
    client: Client, *, port: int = 8788, host: str = "127.0.0.1"
) -> AsyncIterator[str | None]:
    """Serve while the block runs. It gives the URL that takes clicks, or `None` in Socket Mode."""
    settings, reviewers = read_settings(SlackSettings), reviewers_file()
    reviewers.read()  # a faulty file stops the start
    slack = AsyncWebClient(
        settings.bot_token.get_secret_value(),
        base_url=str(settings.api_url),
        retry_handlers=[AsyncRateLimitErrorRetryHandler(max_retry_count=3)],
    )
    async with AsyncExitStack() as stack:
        board = Board(client, stack.enter_context(closing(Reader(client))), slack, settings)
        await board.load()
        identity = await _identity(slack, settings)
        clicks = Clicks(client, slack, reviewers, identity.team_id or "")
        stack.push_async_callback(clicks.finish)
        app = _app(slack, settings, identity, clicks)
        url = None
        if settings.app_token:
            await stack.enter_async_context(_socket_mode(app, slack, settings.app_token.get_secret_value()))
        else:
            url = await stack.enter_async_context(_signed_http(app, host, port))
        # In a group, so that a fault of ours stops the process and does not leave the channels stale.
        posting = (await stack.enter_async_context(asyncio.TaskGroup())).create_task(board.keep_up())
        stack.callback(posting.cancel)
        stack.push_async_callback(board.finish)
        yield url


async def _identity(slack: AsyncWebClient, settings: SlackSettings) -> AuthorizeResult:
    setting = "TOOLBRIDGE_SLACK_BOT_TOKEN"
    try:
        known = await slack.auth_test()
        if settings.app_token:  # the SDK would retry a bad one for ever
            setting = "TOOLBRIDGE_SLACK_APP_TOKEN"
            await slack.apps_connections_open(app_token=settings.app_token.get_secret_value())
    except FAILURES as error:
        raise ToolbridgeError(f"Slack did not take {setting}: {cause_of(error)}") from None
    return AuthorizeResult(enterprise_id=None, team_id=known["team_id"], bot_token=slack.token)


def _app(
    slack: AsyncWebClient, settings: SlackSettings, identity: AuthorizeResult, clicks: Clicks
) -> AsyncApp:
    async def authorize() -> AuthorizeResult:
        """Bolt's own would ask Slack, within the three seconds of the first click."""
        return identity

    secret = settings.signing_secret and settings.signing_secret.get_secret_value()
    app = AsyncApp(name="toolbridge", authorize=authorize, signing_secret=secret or None)
    app.action(re.compile("^(approve|deny)$"))(clicks.receive)
    return app


@asynccontextmanager
async def _socket_mode(app: AsyncApp, slack: AsyncWebClient, token: str) -> AsyncIterator[None]:
    handler = AsyncSocketModeHandler(app, token, web_client=slack)
    try:
        await handler.client.connect()  # type: ignore[no-untyped-call]
        yield
    finally:
        await handler.client.close()  # type: ignore[no-untyped-call]


@asynccontextmanager
async def _signed_http(app: AsyncApp, host: str, port: int) -> AsyncIterator[str]:
    runner = web.AppRunner(app.web_app(_PATH), access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, OverflowError) as error:
            raise ToolbridgeError(f"Cannot listen on port {port} of {host}: {error}.") from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}{_PATH}"
    finally:
        await runner.cleanup()
