"""A chat in a person's hands: waiting for one, stopping the agent, what they say, and handing it back.

`waiting` and `held` begin only when no call is open, and no model is asked while either lasts.
`stopping` is a halt, which the loop ends by calling `agent_has_stopped`.
"""

import asyncio
from datetime import datetime, timedelta
from typing import Any

from toolbridge.presentation.handoffs import escalation_text
from toolbridge.records import limits
from toolbridge.records.audit import AuditRecord
from toolbridge.records.base import digest
from toolbridge.records.decisions import Verdict
from toolbridge.records.handoffs import StaffAct, StaffTerms, Takeover, TakeoverChange
from toolbridge.records.messages import AssistantMessage, UserMessage, latest_prompt
from toolbridge.records.people import barred
from toolbridge.records.signatures import SIGNATURE_ERRORS, Origin, Subject, subject_of_act
from toolbridge.records.tasks import AgentSettings
from toolbridge.records.text import clip, public
from toolbridge.workflows.archive import start_archival
from toolbridge.workflows.calls.driver import announce
from toolbridge.workflows.model.transcript import Transcript

from .journal import Journal
from .state import Staff, Unguarded
from .visibility import Visibility
from .waiting import Waiter

_MOST_UNJUDGED, _REMEMBERED_MESSAGES = 100, 1_000
_TAKEN = "[A member of staff took the chat over. Until it is handed back, the replies are theirs, not yours.]"
_RELEASED = "[Staff have handed the chat back to you. Go on from where they left it.]"
_NOBODY = "[No member of staff took the chat in time. Tell the user so, and help as far as you can.]"
_NOTE = "[A note from staff, for you alone. Never show it to the user or quote it: {}]"


class Takeovers:
    def __init__(
        self, journal: Journal, transcript: Transcript, waiter: Waiter, visibility: Visibility
    ) -> None:
        self._journal, self._state = journal, journal.state
        self._transcript, self._waiter, self._visibility = transcript, waiter, visibility
        self._under_way: list[asyncio.Future[Any]] = []
        self._archiving: list[asyncio.Future[Any]] = []

    @property
    def idle(self) -> bool:
        """No record or notice is on its way, so the run can continue as new."""
        return all(future.done() for future in self._under_way)

    @property
    def needs_settings(self) -> bool:
        """An act has come to a chat at rest, and only the agent's settings say who may take it."""
        return bool(self._state.staff and self._state.staff.unjudged)

    @property
    def alarms(self) -> dict[datetime, str]:
        if not ((takeover := self._state.takeover) and takeover.expires_at):
            return {}
        if takeover.holder:
            return {takeover.expires_at: "Return the chat to the inbox"}
        steps = self._terms.takers.escalations[len(takeover.escalations or ()) :][:1]
        escalation = {takeover.since + step.after: "Escalate: the chat waits for a person" for step in steps}
        return escalation | {takeover.expires_at: "Stop waiting for a person"}

    @property
    def _staff(self) -> Staff:
        self._state.staff = self._state.staff or Staff()
        return self._state.staff

    @property
    def _terms(self) -> StaffTerms:
        return (self._staff.settings and self._staff.settings.staff) or StaffTerms()

    # What the loop calls

    def ask_for_person(self, reason: str) -> None:
        if not self._state.takeover:  # else someone has just taken it unasked
            self._staff.settings = self._journal.exchange.settings
            self._put_in_inbox("asked", reason)

    def agent_has_stopped(self) -> None:
        if (takeover := self._state.takeover) and takeover.state == "stopping":
            self._hold("taken", takeover.holder or "")

    def keep_time(self) -> None:
        """It comes after the task's signals, so that what was sent in time counts though no worker ran."""
        self._escalate_if_due()
        takeover = self._state.takeover
        if not (takeover and takeover.expires_at and self._journal.now() >= takeover.expires_at):
            return
        if takeover.holder:
            reason = f"{takeover.holder} had it, and went quiet. {takeover.reason}"
            self._put_in_inbox("lapsed", reason.strip(), by=takeover.holder)
        else:
            self._hand_back("expired", _NOBODY)

    async def finish(self) -> None:
        """A record whose workflow has not started would end with the run."""
        for record in self._archiving:
            while not record.done():
                await self._waiter.until(record.done)

    # What people send

    def receive(self, act: StaffAct) -> None:
        if self._state.idle_timeout is None:
            self._refuse(act, "Only a chat can be taken over, and this run is not one.")
        elif len(self._staff.unjudged) >= _MOST_UNJUDGED:
            self._refuse(act, "The chat has yet to look at what was sent before. Try again in a moment.")
        else:
            self._staff.unjudged.append(act)
            exchange = self._state.exchange
            if settings := exchange.settings if exchange else self._state.takeover and self._staff.settings:
                self.judge(settings)

    def judge(self, settings: AgentSettings) -> None:
        while self.needs_settings:
            act = self._staff.unjudged.pop(0)
            if not self._state.takeover:
                self._staff.settings = settings
            self._escalate_if_due()
            if refusal := self._lack_of_signature(act) or self._objection(act):
                self._refuse(act, refusal)
            elif act.action == "say" and act.message_id in self._staff.said:
                self._rule(act, Verdict(status="settled", message="It was said.", at=self._journal.now()))
            else:
                self._carry_out(act)

    def subject(self, act: StaffAct) -> Subject:
        """What a signature covers. It names the first agent, which a transfer cannot change meanwhile."""
        journal = self._journal
        run = Origin.of(journal.workflow_id, journal.scope().model_copy(update={"agent": self._state.agent}))
        return subject_of_act(act, run)

    def _lack_of_signature(self, act: StaffAct) -> str | None:
        error = self._journal.facts.signature_error_in(self.subject(act), act.decision)
        return error and SIGNATURE_ERRORS[error]

    def _objection(self, act: StaffAct) -> str | None:
        takeover = self._state.takeover
        holder, is_theirs = takeover and takeover.holder, takeover and takeover.is_held_by(act.by)
        if act.id in self._state.verdicts:
            return "This was already received."
        if self._journal.cancelled:
            return "Too late. The chat was cancelled."
        if act.action == "take_over":
            if takeover and holder and not (is_theirs or takeover.is_held_by(act.instead_of or "")):
                return f"{holder} has this chat. To take it from them, say so, and name them."
            if refusal := barred(act.by, act.groups or (), self._groups(), None):
                return refusal
        elif not is_theirs:
            return (
                f"{holder} has this chat." if holder else f"{act.by} does not have this chat. Take it over."
            )
        elif takeover and takeover.state == "stopping":
            return "The agent has not stopped yet. Its calls must end first."
        elif self._staff.said.get(act.message_id or "") not in (None, _content_of(act)):
            return f"The message ID {act.message_id!r} was already used, for another message."
        return (
            None if act.term in (None, self._staff.term) else "The chat has just changed hands. Look again."
        )

    def _groups(self) -> list[str]:
        """Those that an escalation would add may take any chat but one that waits for the others."""
        takeover = self._state.takeover
        if takeover and takeover.state == "waiting":
            return takeover.groups or []
        return self._terms.takers.groups_after(timedelta.max)

    def _carry_out(self, act: StaffAct) -> None:
        message = {"take_over": self._take, "say": self._say, "release": self._release}[act.action](act)
        verdict = Verdict(status="settled", message=message, at=self._journal.now())
        self._rule(act, verdict)
        subject = self.subject(act)
        record = AuditRecord.of_act(
            act.action, subject.run, verdict.at, by=act.by, reason=act.note, **subject.args
        )
        record.call.decisions = [verdict.model_copy(update={"decision": act.decision})]
        self._staff.acts += 1
        record.record_id = digest(record.id, self._staff.acts)[:24]
        self._send_off(archiving := asyncio.create_task(start_archival(record)))
        self._archiving = [*(each for each in self._archiving if not each.done()), archiving]

    def _take(self, act: StaffAct) -> str:
        takeover = self._state.takeover
        if takeover is None:
            self._staff.term += 1
            self._staff.takeover = Takeover(
                id=self._new_id(), state="stopping", since=self._journal.now(), holder=act.by
            )
            self._staff.takeover.groups = self._groups() or None
            if self._state.exchange:
                self._visibility.show_holding()
            else:
                self.agent_has_stopped()
        elif takeover.is_held_by(act.by):
            self._renew(takeover)
        else:
            self._staff.term += 1
            before, takeover.holder = takeover.holder, act.by
            if takeover.state == "stopping":
                self._visibility.show_holding()
            else:
                self._hold("passed" if before else "taken", act.by, f"{before} had it." if before else "")
        return f"{act.by} has the chat."

    def _say(self, act: StaffAct) -> str:
        state, staff, text = self._state, self._staff, act.text or ""
        if act.message_id:
            recent = list(staff.said.items())[-_REMEMBERED_MESSAGES:]
            staff.said = {**dict(recent), act.message_id: _content_of(act)}
        self._journal.add("staff", text=text, files=act.files, by=act.by)
        self._tell_agent(AssistantMessage(text=text))
        if act.files:
            named = ", ".join(repr(file.name) for file in act.files)
            self._tell_agent(
                UserMessage(text=f"[Staff sent the user {named}.]", notice=True, files=act.files)
            )
        if state.exchange:  # the loop delivers it
            result = state.exchange.result
            result.text = f"{result.text}\n\n{text}" if result.staff else text
            result.files = [*(result.files or ()), *(act.files or ())] or None
            result.staff, result.output, state.exchange.inert = act.by, None, None
        assert staff.takeover is not None
        self._renew(staff.takeover)
        return "It was said."

    def _release(self, act: StaffAct) -> str:
        assert self._state.takeover is not None
        if act.note:
            self._tell_agent(UserMessage(text=_NOTE.format(act.note), notice=True))
        if act.to_inbox:
            reason = act.note or self._state.takeover.reason or f"{act.by} passed it on."
            self._put_in_inbox("returned", reason, by=act.by, note=act.note)
            return "The chat is back in the inbox."
        self._hand_back("released", _RELEASED, by=act.by, note=act.note)
        return f"{self._state.active_agent} has the chat again."

    def _refuse(self, act: StaffAct, why: str) -> None:
        self._rule(act, Verdict(status="refused", message=why, at=self._journal.now()))
        self._journal.add("notice", message_id=None, text=f"Refused `{act.action}` by {act.by}. {why}")

    def _rule(self, act: StaffAct, verdict: Verdict) -> None:
        if act.id:
            self._state.verdicts.setdefault(act.id, verdict)

    # The changes of state

    def _put_in_inbox(self, change: TakeoverChange, reason: str, **fields: object) -> None:
        now, terms = self._journal.now(), self._terms
        self._staff.term += change != "asked"  # someone may be taking it unasked at this moment
        self._staff.takeover = takeover = Takeover(
            id=self._new_id(),
            state="waiting",
            since=now,
            reason=clip(reason, limits.NOTE_CHARS),
            groups=terms.takers.groups or None,
            expires_at=now + terms.timeout,
        )
        self._changed(change, takeover.reason if change == "asked" else "", **fields)
        self._notify(takeover)

    def _escalate_if_due(self) -> None:
        if not ((takeover := self._state.takeover) and takeover.state == "waiting"):
            return
        takers, waited = self._terms.takers, self._journal.now() - takeover.since
        if (reached := takers.reached(waited)) != (takeover.escalations or []):
            takeover.escalations, takeover.groups = reached, takers.groups_after(waited) or None
            self._changed("escalated", escalation_text(reached[-1]))
            self._notify(takeover)

    def _hold(self, change: TakeoverChange, by: str, text: str = "") -> None:
        takeover = self._state.takeover
        assert takeover is not None
        if takeover.state == "waiting":
            self._state.settled[takeover.id] = f"{by} took the chat."
        if change == "taken":
            self._transcript.append(UserMessage(text=_TAKEN, notice=True))
        takeover.state, takeover.since = "held", self._journal.now()
        takeover.groups, takeover.escalations = self._groups() or None, None
        takeover.expires_at = takeover.since + self._terms.idle_timeout
        self._changed(change, text, by=by)

    def _renew(self, takeover: Takeover) -> None:
        if takeover.state == "held":
            takeover.expires_at = self._journal.now() + self._terms.idle_timeout
            self._visibility.show_holding()

    def _hand_back(self, change: TakeoverChange, told: str, **fields: object) -> None:
        """The message that waits gets its steps and its time afresh."""
        state, staff = self._state, self._staff
        assert staff.takeover is not None
        if change == "expired":
            state.settled[staff.takeover.id] = "Nobody took the chat in time, so the agent went on."
        staff.term += change == "released"
        staff.takeover, staff.settings, state.idle_since = None, None, None
        self._transcript.append(UserMessage(text=told, notice=True))
        if exchange := state.exchange:
            exchange.count_time_from(self._journal.now())
            # Only once if nobody came, or a model that keeps asking for a person would never reach its cap.
            if change == "released" or exchange.excused_steps is None:
                exchange.excused_steps = exchange.result.steps
        self._changed(change, "", agent=state.active_agent, **fields)

    def _changed(self, change: TakeoverChange, text: str, **fields: object) -> None:
        self._journal.add("takeover", change=change, text=text, **fields)
        self._visibility.show_holding()

    def _tell_agent(self, message: AssistantMessage | UserMessage) -> None:
        """Its guard sees what staff wrote before its model does."""
        since_now = Unguarded(after=self._transcript.end, staff_only=True)
        self._state.unguarded_part = self._state.unguarded_part or since_now
        self._transcript.append(message)

    def _notify(self, takeover: Takeover) -> None:
        state, settings = self._state, self._staff.settings
        if settings and settings.notifies:
            prompt = clip(latest_prompt(state.messages), 500)
            request = takeover.as_request(
                self._journal.workflow_id, state.active_agent, prompt, public(state.context)
            )
            self._send_off(announce(settings, request))

    def _send_off(self, future: "asyncio.Future[Any]") -> None:
        self._under_way = [*(each for each in self._under_way if not each.done()), future]
        future.add_done_callback(lambda _: self._waiter.wake())  # the run may be waiting to continue as new

    def _new_id(self) -> str:
        return digest(self._journal.workflow_id, self._journal.first_run_id, self._state.events)[:16]


def _content_of(act: StaffAct) -> str:
    return digest(act.text, [file.digest for file in act.files or ()])[:16]
