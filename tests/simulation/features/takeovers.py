"""Staff take the chat over, asked or not. They speak, take it from each other, hand it back or walk away."""

import math
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import ClassVar

from tests.simulation.feature import Feature, Impossible, check, step
from toolbridge import Human
from toolbridge.testing import call

_CHAT, _IDLE = "chat", timedelta(minutes=5)
_ASK = call("transfer_to_human", reason="It is hard.")


@dataclass
class _Hold:
    """From when `take_over` returned, until anyone began to release the chat or it may have lapsed."""

    at: int
    lapses: float
    until: float = math.inf


class Takeovers(Feature):
    chance = 0.25
    needs = ("chats",)
    scripts: ClassVar = {
        "asks for a person": lambda self, message, refund: [[_ASK], [refund]],
        "asks, and for a person": lambda self, message, refund: [[refund, _ASK]],
    }

    def __init__(self, world):
        super().__init__(world)
        self._holds, self._said, self._releases = [], [], []

    def declare(self, app):
        human = Human(groups=["support"], timeout=timedelta(minutes=10), idle_timeout=_IDLE)
        app.agent_options["support"].setdefault("handoffs", []).append(human)

    def _chat_and_person(self):
        if _CHAT not in self.world.statuses:
            raise Impossible
        return self.world.features["chats"].handle(), self.world.pick("staff", ("ann", "ann", "bob"))

    @step(4)
    async def take_over(self):
        chat, by = self._chat_and_person()
        instead_of = self.world.pick("instead_of", (None, "ann"))

        async def take():
            began, lapses = self.ledger.tick(), time.time() + _IDLE.total_seconds()
            verdict = await chat.take_over(by=by, groups=["support"], instead_of=instead_of)
            if verdict.status == "settled" and all(ended < began for _, ended in self._releases):
                self._holds.append(_Hold(self.ledger.tick(), lapses))

        self.world.send(f"{by} takes the chat over", take())

    @step(3)
    async def staff_say(self):
        chat, by = self._chat_and_person()
        text = f"Staff{self.ledger.tick()} here."

        async def say():
            if (await chat.say(text, by=by)).status == "settled":
                self._said.append((self.ledger.tick(), text))

        self.world.send(f"{by} says {text!r}", say())

    @step(2)
    async def release(self):
        self._release(*self._chat_and_person(), self.world.pick("to_inbox", (False, False, True)))

    def _release(self, chat, by, to_inbox):
        self._releases.append(span := [self.ledger.tick(), math.inf])
        for hold in self._holds:
            hold.until = min(hold.until, span[0])

        async def release():
            try:
                await chat.release(by=by, note="A note.", to_inbox=to_inbox)
            finally:
                span[1] = self.ledger.tick()

        self.world.send(f"{by} releases the chat", release())

    async def wind_down(self):
        takeover = (status := self.world.statuses.get(_CHAT)) and status.takeover
        if takeover and takeover.state == "held":
            self._release(self.world.features["chats"].handle(), takeover.holder, False)

    @property
    def _was_reset(self):
        return any(each.kind == "reset" for each in self.ledger.interventions)

    @check
    async def no_tool_starts_while_a_person_has_it(self):
        for attempt in self.ledger.attempts if not self._was_reset else ():
            during = (
                hold.at < attempt.at < hold.until and attempt.time < hold.lapses for hold in self._holds
            )
            if attempt.message.root == _CHAT and any(during):
                yield f"{attempt} began while a person had the chat."

    @check
    async def the_customer_hears_one_voice(self):
        if _CHAT not in self.world.runs:
            return
        speaker = "the agent"
        async for event in self.world.client.run(_CHAT).events(follow=False):
            if event.change:
                back = event.change in ("released", "expired")
                speaker = (
                    "the agent" if back else event.by if event.change in ("taken", "passed") else "nobody"
                )
            elif event.kind in ("turn", "staff") and (event.by or "the agent") != speaker:
                yield f"{event.by or 'The agent'} spoke while {speaker} had the chat."

    @check
    async def the_agent_knows_what_staff_said(self):
        """A worker that was frozen can wake with an old turn, so one turn after it must have had it."""
        for said_at, text in (
            self._said if not (self._was_reset or "summaries" in self.world.features) else ()
        ):
            later = [
                texts
                for _, message, texts in self.ledger.views
                if message.root == _CHAT and not message.parent and message.at > said_at
            ]
            if later and text not in later[-1]:
                yield f"The agent went on without {text!r}."
