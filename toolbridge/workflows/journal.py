"""A run's state together with the events that it has recorded in this execution."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter

from toolbridge.records import limits
from toolbridge.records.decisions import Decision
from toolbridge.records.events import Event
from toolbridge.records.keys import Tree
from toolbridge.records.messages import latest_prompt
from toolbridge.records.proofs import Flaw, Origin, Subject
from toolbridge.records.state import Exchange, State
from toolbridge.records.tasks import Scope

V = TypeVar("V")
_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
_PROMPT_CHARS_IN_A_TASK = 2_000


class Journal:
    """Knows nothing of Temporal, so that the rules built on it can be tested at any speed."""

    def __init__(
        self,
        state: State,
        *,
        workflow_id: str,
        first_run_id: str,
        now: Callable[[], datetime],
        observe: Callable[[Event], None],
        patched: Callable[[str], bool],
        flaw_in: Callable[[Subject, Decision], Flaw | None],
    ) -> None:
        self.state = state
        self.workflow_id = workflow_id
        self.first_run_id = first_run_id
        self.now = now
        self.flaw_in = flaw_in
        self.started_by: str | None = None
        self.cancelled = False
        self.first_event = state.events
        self.events: list[Event] = []
        self._observe = observe
        self._patched = patched
        self._unpatched_uses: Counter[str] = Counter()

    @property
    def exchange(self) -> Exchange:
        assert self.state.exchange is not None
        return self.state.exchange

    @property
    def tree(self) -> Tree | None:
        """Set for a run that is a child, or may have some."""
        if self.state.parent:
            return self.state.parent.tree
        return self.own_tree if self.exchange.settings.delegates else None

    @property
    def own_tree(self) -> Tree:
        return Tree(workflow_id=self.workflow_id, first_run_id=self.first_run_id)

    def scope(self, prompt: str | None = None) -> Scope:
        state = self.state
        return Scope(
            agent=state.agent,
            context=state.context,
            first_run_id=self.first_run_id,
            started_by=self.started_by,
            prompt=prompt,
        )

    @cached_property
    def origin(self) -> Origin:
        return Origin.of(self.workflow_id, self.scope())

    def call_scope(self) -> Scope:
        prompt = latest_prompt(self.state.messages)
        scope = self.scope(prompt if len(prompt) <= _PROMPT_CHARS_IN_A_TASK else None)
        scope.long_prompt, scope.files = scope.prompt is None or None, self.state.files
        return scope

    @property
    def interrupted(self) -> bool:
        """A message that waits tells those before it to stop."""
        return any(say.interrupt for say in self.state.queue)

    @property
    def halt(self) -> Literal["cancelled", "blocked", "interrupted", "deadline"] | None:
        """Why nothing new may start. Read from the clock, since signals are delivered before timers."""
        if self.cancelled:
            return "cancelled"
        if self.exchange.blocked:
            return "blocked"
        if self.interrupted:
            return "interrupted"
        deadline = self.exchange.deadline
        return "deadline" if deadline and self.now() >= deadline else None

    def patched(self, change: str) -> bool:
        """False only while replaying what code from before the change did here.

        Ask only where the old code would act differently: a yes leaves a marker in history, and a released
        worker cannot go on with such a run. Temporal keeps its first answer for an ID, so each no moves on
        to a new ID, and a run that is already open gets the change from now on.
        """
        applies = self._patched(f"{change}-{self._unpatched_uses[change]}")
        self._unpatched_uses[change] += not applies
        return applies

    def add(self, kind: str, **fields: Any) -> None:
        place = {"kind": kind, "at": self.now(), "seq": self.state.events, "step": self.state.step}
        if self.state.exchange:
            place["message_id"] = self.state.exchange.message_id
        event = _EVENT.validate_python(place | fields)
        self.state.events += 1
        self.events.append(event)
        self._observe(event)

    def page(self, start: int) -> tuple[list[Event], bool]:
        """The events from `start` that fit a payload, and whether more follow."""
        rest = self.events[max(start - self.first_event, 0) :]
        size = 0
        for count, event in enumerate(rest):
            size += len(event.to_json())
            if count and size > limits.PAGE_BYTES:
                return rest[:count], True
        return rest, False


def remember(recent: dict[str, V], key: str, value: V, *, most: int) -> None:
    """Keep the first value for each key, and forget the oldest keys."""
    recent.setdefault(key, value)
    if len(recent) > most:
        del recent[next(iter(recent))]
