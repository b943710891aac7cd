"""Turning a confirmed click into the decision of the reviewer who made it."""

import asyncio
import logging
from typing import Any

from cachetools import TTLCache
from slack_bolt.context.ack.async_ack import AsyncAck
from slack_sdk.web.async_client import AsyncWebClient

from toolbridge.client import decisions
from toolbridge.client.availability import explained
from toolbridge.client.client import Client
from toolbridge.client.reading.status import backlog_of
from toolbridge.client.reading.watch import snapshot
from toolbridge.errors import DecisionRefused
from toolbridge.records.base import digest
from toolbridge.reviewers.accounts import Entry, Reviewers
from toolbridge.reviewers.revoking import publish_revocations

from .failures import FAILURES, cause_of
from .messages import Button, escaped

logger = logging.getLogger(__name__)
_VERDICT_SECONDS = 45


class Clicks:
    def __init__(self, client: Client, slack: AsyncWebClient, reviewers: Reviewers, team: str) -> None:
        self._client, self._slack, self._reviewers, self._team = client, slack, reviewers, team
        self._received: TTLCache[str, bool] = TTLCache(maxsize=100_000, ttl=3600)
        self._under_way: set[asyncio.Task[None]] = set()

    async def receive(self, ack: AsyncAck, body: dict[str, Any], action: dict[str, Any]) -> None:
        """Slack waits three seconds for the acknowledgement, so the work comes after it."""
        await ack()
        user = body["user"]["id"]
        # A redelivery has the same ID, so the run too would count it once.
        id = digest(user, action["action_id"], action["value"], action["action_ts"])[:32]
        if id not in self._received:
            self._received[id] = True
            self._under_way.add(
                work := asyncio.create_task(self._answer(user, body["channel"]["id"], action, id))
            )
            work.add_done_callback(self._under_way.discard)

    async def finish(self) -> None:
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=10)

    async def _answer(self, user: str, channel: str, action: dict[str, Any], id: str) -> None:
        try:
            told = await self._decide(await self._reviewer(user), action, id)
        except DecisionRefused as refusal:
            told = f"Refused. {refusal}"
        except FAILURES as error:
            logger.error("A click by %s failed: %s", user, cause_of(error))
            told = "That failed. Look in the console to see whether it counted."
        try:
            await self._slack.chat_postEphemeral(
                channel=channel, user=user, text=escaped(told), mrkdwn=False, parse="none"
            )
        except FAILURES as error:
            logger.error("%s could not be told what came of a click: %s", user, cause_of(error))

    async def _reviewer(self, user: str) -> Entry:
        """Another workspace can share a channel, and its owners can give anyone any address."""
        found: dict[str, Any] = (await self._slack.users_info(user=user))["user"]
        # On Enterprise Grid, `team_id` is only one of a person's workspaces, and the app can be the
        # whole organisation's.
        grid = found.get("enterprise_user") or {}
        teams = [found.get("team_id"), grid.get("enterprise_id"), *grid.get("teams", ())]
        ours = self._team in teams and not (found.get("deleted") or found.get("is_bot"))
        email = found.get("profile", {}).get("email") if found.get("is_email_confirmed", True) else None
        for entry in self._reviewers.read() if ours and email else ():
            if entry.may_decide and entry.address == str(email).lower():
                return entry
        logger.warning("Refused a click by %s, who is not a reviewer.", user)
        raise DecisionRefused("No reviewer has your Slack account's email address.")

    async def _decide(self, who: Entry, action: dict[str, Any], id: str) -> str:
        await publish_revocations(self._client, self._reviewers)
        button, temporal = Button.model_validate_json(action["value"]), self._client.temporal
        if not who.reach.has_run(button.workflow_id):
            raise DecisionRefused(f"{who.name} is not a reviewer for this tenant.")
        decision = decisions.decision_of(
            request_id=button.request_id, action=action["action_id"], by=who.name, groups=who.groups
        )
        decision.id = id
        with explained(temporal, button.workflow_id):
            seen = await snapshot(temporal, button.workflow_id)
            if decision.action == "approve" and not seen.ended and (await backlog_of(seen)).messages:
                raise DecisionRefused(
                    "A newer message is queued in this chat. Read it in the console, and decide there."
                )
            settings = self._client.settings
            return (await decisions.decide(seen, decision, settings, _VERDICT_SECONDS, button.shown)).message
