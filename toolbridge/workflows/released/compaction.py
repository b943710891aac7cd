"""How formats 1 and 2 made a conversation smaller: with no summary, and the least valuable part first."""

from toolbridge.records import limits
from toolbridge.records.messages import (
    AssistantMessage,
    Message,
    ToolResult,
    UserMessage,
    files_of,
    without_files,
)
from toolbridge.records.text import clip, cut
from toolbridge.workflows.model.transcript import Transcript
from toolbridge.workflows.run.journal import Journal

REMOVED = "[This result was removed to save space. Call the tool again if you need it.]"
_HEADING = "Earlier turns were removed to save space."
_RECORD = " These effects and decisions stand; do not repeat them:"
_FORGOTTEN = "- (still earlier ones are not listed)"


class ReleasedCompaction:
    def __init__(self, journal: Journal, transcript: Transcript) -> None:
        self._journal, self._transcript = journal, transcript

    def fit(self) -> None:
        files = [file.for_model for message in self._journal.state.messages for file in files_of(message)]
        if len(files) > limits.FILES_IN_VIEW or sum(f.size for f in files) > limits.FILE_BYTES_IN_VIEW:
            self._drop_files("The conversation had too many files", latest_too=False)
        if self._transcript.size > self._journal.exchange.settings.context_budget:
            self._drop_files("The conversation outgrew its context budget", latest_too=False)
            self.compact("The conversation outgrew its context budget")

    def make_room(self, why: str) -> bool:
        return (
            self._drop_files(why, latest_too=False)
            or self.compact(why)
            or self._drop_files(why, latest_too=True)
        )

    def _drop_files(self, why: str, *, latest_too: bool) -> bool:
        messages = self._journal.state.messages
        holding = [place for place, message in enumerate(messages) if files_of(message)]
        turns = [place for place, m in enumerate(messages) if m.role == "assistant"]
        end = len(messages) if latest_too or not holding else min(holding[-1], max(turns, default=0))
        if not (dropped := [file for message in messages[:end] for file in files_of(message)]):
            return False
        reasons = {file.digest: "it was removed to save space" for file in dropped}
        kept = [without_files(m, reasons) for m in messages[:end]] + messages[end:]
        self._change(kept, f"{why}: the model no longer sees {', '.join(file.name for file in dropped)}.")
        return True

    def compact(self, why: str) -> bool:
        state, before = self._journal.state, self._transcript.size
        budget = state.exchange.settings.context_budget if state.exchange else before
        messages, effects = _compacted(state.messages, state.effects, min(before, budget) // 2)
        if (after := sum(len(message.to_json()) for message in messages)) > before * 0.9:
            return False
        state.effects = effects
        self._change(messages, f"{why}: {before:,} bytes became {after:,}.")
        return True

    def _change(self, messages: list[Message], how: str) -> None:
        self._transcript.replace(messages)
        if exchange := self._journal.state.exchange:
            exchange.result.compacted = True
        self._journal.add("compacted", text=how)


def _compacted(messages: list[Message], effects: list[str], target: int) -> tuple[list[Message], list[str]]:
    """The conversation in about `target` bytes, and the lines that stand for removed effects."""
    # Vendors bind reasoning to what came before it, so none of it survives a change there.
    kept = [
        message.model_copy(update={"native": None}) if isinstance(message, AssistantMessage) else message
        for message in messages
        if not (isinstance(message, UserMessage) and message.notice and message.text.startswith(_HEADING))
    ]
    sizes = [len(message.to_json()) for message in kept]
    excess = sum(sizes) - target
    latest = max((i for i, m in enumerate(kept) if isinstance(m, AssistantMessage)), default=0)

    for index, message in enumerate(kept[:latest]):
        if excess > 0 and _is_spare(message):
            kept[index] = message.model_copy(update={"text": REMOVED})
            saved = sizes[index] - len(kept[index].to_json())
            sizes[index] -= saved
            excess -= saved

    # Then whole turns, which keeps calls with their results. The request being worked on stays.
    asking = max((i for i, m in enumerate(kept) if isinstance(m, UserMessage) and not m.notice), default=0)
    end = 0
    while end < latest and (excess > 0 or isinstance(kept[end], ToolResult)):
        excess -= 0 if end == asking else sizes[end]
        end += 1
    removed = [message for index, message in enumerate(kept[:end]) if index != asking]
    effects = _within([*effects, *_effect_lines(removed)], max(target // 2, 2_000))
    kept = ([kept[asking]] if asking < end else []) + kept[end:]

    if excess > 0:  # the latest results alone are too much
        share = max(target // 2 // max(sum(isinstance(m, ToolResult) for m in kept), 1), 500)
        kept = [
            m.model_copy(update={"text": cut(m.text, share)}) if isinstance(m, ToolResult) else m
            for m in kept
        ]
    if removed or effects or len(sizes) < len(messages):
        note = "\n".join([_HEADING + _RECORD, *effects]) if effects else _HEADING
        kept.insert(0, UserMessage(text=note, notice=True))
    return kept, effects


def _is_spare(message: Message) -> bool:
    return isinstance(message, ToolResult) and not message.consequential and len(message.text) > len(REMOVED)


def _effect_lines(messages: list[Message]) -> list[str]:
    calls = {call.id: call for m in messages if isinstance(m, AssistantMessage) for call in m.calls}
    return [
        f"- {calls[m.call_id].name} {clip(calls[m.call_id].arguments, 200)} gave: {clip(m.text, 300)}"
        for m in messages
        if isinstance(m, ToolResult) and m.consequential
    ]


def _within(lines: list[str], budget: int) -> list[str]:
    size = 0
    for count, line in enumerate(reversed(lines)):
        if (size := size + len(line)) > budget:
            return [_FORGOTTEN, *lines[len(lines) - count :]]
    return lines
