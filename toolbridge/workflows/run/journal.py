"""A run's state together with the events that it has recorded in this execution."""

from collections.abc import Callable
from itertools import accumulate, count
from typing import Any

from pydantic import TypeAdapter
from temporalio import workflow

from toolbridge.records import limits
from toolbridge.records.calls import Halt
from toolbridge.records.events import Event, EventPage
from toolbridge.records.messages import latest_prompt
from toolbridge.records.signatures import Origin
from toolbridge.records.tasks import Scope
from toolbridge.records.undo import UndoTarget
from toolbridge.workflows.compat import Format

from .facts import Facts
from .state import Exchange, State

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
_PROMPT_CHARS_IN_A_TASK = 2_000


class Journal:
    def __init__(self, state: State, format: Format, observe: Callable[[str, Event], None]) -> None:
        info = workflow.info()
        self.state, self.format, self.facts = state, format, Facts(state)
        self.workflow_id, self.first_run_id, self.now = (
            info.workflow_id,
            info.first_execution_run_id,
            workflow.now,
        )
        self.cancelled = False
        self.halt_above: Halt | None = None
        """In a sub-agent: a run above it has halted, and the cancellation is on its way."""
        self.numbers = count(1)
        """For activity IDs."""
        self.first_event = state.events
        self._previous_run_id = info.continued_run_id if state.events else None
        self.events: list[Event] = []
        self.undo_targets: dict[str, UndoTarget] = {}
        """For the calls that have ended in this execution."""
        self._observe = observe
        self._began_by_reset = info.run_id != info.original_execution_run_id

    @property
    def was_reset(self) -> bool:
        """For queries. A run can be terminated before any workflow task has noted its reset."""
        return self._began_by_reset or self.state.reset_at is not None

    @property
    def exchange(self) -> Exchange:
        assert self.state.exchange is not None
        return self.state.exchange

    def scope(self, prompt: str | None = None) -> Scope:
        state = self.state
        return Scope(
            agent=state.active_agent,
            context=state.context,
            first_run_id=self.first_run_id,
            parent=state.parent.workflow_id if state.parent else None,
            above=state.parent.agents if state.parent else None,
            started_by=state.started_by,
            prompt=prompt,
        )

    @property
    def origin(self) -> Origin:
        return Origin.of(self.workflow_id, self.scope())

    def call_scope(self) -> Scope:
        prompt = latest_prompt(self.state.messages)
        scope = self.scope(prompt if len(prompt) <= _PROMPT_CHARS_IN_A_TASK else None)
        scope.long_prompt, scope.files = scope.prompt is None or None, self.state.files
        return scope

    @property
    def interrupted(self) -> bool:
        """A message that waits tells those before it to stop, or a person has taken the chat."""
        return self.taken_over or any(say.interrupt for say in self.state.queue)

    @property
    def taken_over(self) -> bool:
        return self.state.takeover is not None and self.state.takeover.state == "stopping"

    @property
    def halt(self) -> Halt | None:
        """Why nothing new may start. Read from the clock, since signals are delivered before timers."""
        if self.cancelled:
            return "cancelled"
        if self.exchange.blocked:
            return "blocked"
        if self.interrupted:
            return "taken_over" if self.taken_over else "interrupted"
        deadline = self.exchange.deadline
        return "deadline" if deadline and self.now() >= deadline else self.halt_above

    def heed_guard(self, blocked: str | None) -> None:
        """`blocked` is what a guard gave the user to read, if it has ended the work on this message."""
        if blocked is not None:
            self.exchange.blocked, self.exchange.result.text = True, blocked

    def add(self, kind: str, **fields: Any) -> None:
        place = {"kind": kind, "at": self.now(), "seq": self.state.events, "step": self.state.step}
        if self.state.exchange:
            place["message_id"] = self.state.exchange.message_id
        event = _EVENT.validate_python(place | fields)
        self.state.events += 1
        self.events.append(event)
        self._observe(self.state.active_agent, event)

    def warn(self, text: str) -> None:
        """Tell the run's events, and whoever sent the message, of something that the model lacks."""
        self.add("notice", text=text)
        if exchange := self.state.exchange:
            exchange.result.warnings = list(dict.fromkeys([*(exchange.result.warnings or ()), text]))[
                : limits.WARNINGS
            ]

    def page(self, start: int, most_bytes: int = limits.PAGE_BYTES) -> EventPage:
        """The events from `start` that fit, and at least one."""
        rest = self.events[max(start - self.first_event, 0) :]
        sizes = accumulate(len(event.to_json()) for event in rest)
        end = next((place for place, size in enumerate(sizes) if place and size > most_bytes), len(rest))
        return EventPage(
            first=self.first_event,
            previous_run_id=self._previous_run_id,
            events=rest[:end],
            more=end < len(rest),
        )
