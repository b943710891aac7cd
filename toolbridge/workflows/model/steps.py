"""What the model was given at each step of this execution. A replay rebuilds it, so none of it is stored."""

from dataclasses import dataclass

from toolbridge.records import limits
from toolbridge.records.messages import AssistantMessage, Message
from toolbridge.records.turns import Briefing, ModelRequest
from toolbridge.records.untrusted import as_sent
from toolbridge.workflows.run.state import State


@dataclass(frozen=True)
class _Step:
    messages: list[Message]
    """The run's own list, which grows until a compaction replaces it."""
    length: int
    briefing: Briefing | None
    hook_text: str


def _step_of(state: State) -> _Step:
    return _Step(state.messages, len(state.messages), state.briefing, state.instructions or "")


class Steps:
    def __init__(self) -> None:
        self._steps: dict[int, _Step] = {}
        self._without_turn: dict[int, _Step] = {}
        """By the `seq` of the event that tells of it, since the next request has the same step number."""

    def note(self, state: State) -> None:
        """Call it before the step's own turn is added."""
        self._steps[state.step] = _step_of(state)

    def note_no_turn(self, state: State) -> None:
        """Call it just before the `retry` event of a request that failed or was stopped."""
        self._without_turn[state.events] = _step_of(state)

    def model_request(self, step: int, start: int, event: int | None) -> ModelRequest | None:
        """With as many messages from `start` as fit a payload."""
        if (noted := self._steps.get(step) if event is None else self._without_turn.get(event)) is None:
            return None
        given, size = ModelRequest(messages=[]), 0
        if (briefing := noted.briefing) and start == 0:
            text = (noted.hook_text if briefing.after_hook else "") + briefing.instructions
            given.instructions, given.tools = text.lstrip(), briefing.tools
        for message in as_sent(noted.messages[start : noted.length]):
            plain = (
                message.model_copy(update={"native": None})
                if isinstance(message, AssistantMessage)
                else message
            )
            size += len(plain.to_json())
            if given.messages and size > limits.PAGE_BYTES:
                given.more = True
                break
            given.messages.append(plain)
        return given
