"""A model that plays a script, for tests and demonstrations."""

import json
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import Field

from toolbridge.records.base import Arguments, Record, read
from toolbridge.records.calls import Effect, Outcome
from toolbridge.records.messages import Message
from toolbridge.records.runs import HistoryMessage
from toolbridge.records.text import excerpt
from toolbridge.records.usage import Usage

from .base import Brief, Completion, ModelError, Prompt, Provider, WireCall
from .model import Model


class Recorded(Record):
    """What came of a call in the run that was exported."""

    decision: Literal["approve", "deny"] | None = None
    """A request that expired or was withdrawn counts as denied."""
    edited_to: Arguments | None = None
    reason: str | None = None
    result: str | None = None
    """`None` if the tool did not run."""
    failed: bool | None = None
    told: str | None = None
    """What the model read, if that was not `result`."""
    outcome: Outcome | None = None
    effect: Effect | None = None
    has_files: bool | None = None
    child: int | None = None
    """The place in `children` of the run that it started."""


class ScriptedCall(Record):
    name: str
    arguments: str
    recorded: Recorded | None = None


class ScriptedTurn(Record):
    text: str = ""
    calls: Sequence[ScriptedCall] = ()
    stop: Literal["done", "refused", "truncated"] = "done"
    handed_to: str | None = None
    """In an export: the agent that made it, if that is not the first."""


class Script(Record):
    """The file that `toolbridge export` writes."""

    agent: str
    prompts: list[str]
    turns: list[ScriptedTurn]
    children: "list[Script]" = Field(default_factory=list)
    """One for each sub-agent's run in the tree, in the order that they began."""
    starts: list[int] | None = None
    """For each prompt, how many turns came before it. An older export has none of the fields from here on."""
    endings: list[str] | None = None
    history: list[HistoryMessage] | None = None
    context: dict[str, Any] | None = None
    """Without the names that begin with `_`."""
    tenant: str | None = None
    started_by: str | None = None
    cost: Decimal | None = None
    ends_before_staff: bool | None = None
    lacks: str | None = None
    """Something that its model was given, and that no script can hold."""


Line: TypeAlias = str | ScriptedCall | list[ScriptedCall] | ScriptedTurn


def call(tool: str, /, **arguments: object) -> ScriptedCall:
    """A tool call in a script. A list of them is one turn."""
    return ScriptedCall(name=tool, arguments=json.dumps(arguments))


class ScriptedModel(Model):
    """Plays one line for each step of a run, or asks a function what follows the messages so far.

    It keeps no state, so it serves many runs at once and gives a retried turn the same line.
    """

    _script: Sequence[Line] | Callable[[Sequence[Message]], Line]

    def __init__(self, script: Sequence[Line] | Callable[[Sequence[Message]], Line]) -> None:
        super().__init__("chat:scripted", base_url="http://127.0.0.1")
        object.__setattr__(self, "_script", script)

    @classmethod
    def load(cls, path: str | Path) -> "ScriptedModel":
        return cls(read(Script, Path(path).read_text("utf-8-sig").encode()).turns)

    @property
    def vendor(self) -> str:
        return "scripted"

    @property
    def id(self) -> str:
        return "script"

    def missing_key(self) -> str | None:
        return None

    def objections(self, brief: Brief, tool_choice: str) -> list[str]:
        return []

    def identity(self) -> Hashable:
        return id(self._script)

    def open(self) -> Provider:
        return _Player(self._script)


class _Player:
    def __init__(self, script: Sequence[Line] | Callable[[Sequence[Message]], Line]) -> None:
        self.account: Hashable = self
        self._script = script

    async def complete(self, prompt: Prompt, on_text: Callable[[str], None]) -> Completion:
        # A summary uses up no line of the script. It is the beginning and the end of the text.
        if prompt.summary_chars:
            return Completion(excerpt(prompt.messages[0].text, prompt.summary_chars), usage=Usage())
        try:
            line = self._line(prompt)
        except Exception as error:
            raise ModelError(f"The script has no line for step {prompt.step}: {error!r}", "final") from error
        if isinstance(line, str):
            line = ScriptedTurn(text=line)
        elif not isinstance(line, ScriptedTurn):
            line = ScriptedTurn(calls=line if isinstance(line, list) else [line])
        calls = tuple(WireCall("", call.name, call.arguments) for call in line.calls)
        return Completion(line.text, calls, line.stop, Usage())

    def _line(self, prompt: Prompt) -> Line:
        if callable(self._script):
            return self._script(prompt.messages)
        if prompt.step > len(self._script) and self._script[-1] in ("", [], ScriptedTurn(calls=[])):
            return ""  # a run asks again after an empty turn, and a script that ends so stays silent
        return self._script[prompt.step - 1]

    async def close(self) -> None:
        pass
