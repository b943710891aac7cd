"""The calls in a script, and which of them can answer a call that a new agent makes."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from toolbridge.activities.model.planning import read_arguments
from toolbridge.providers.scripted import Recorded, Script, ScriptedCall
from toolbridge.records import names
from toolbridge.records.base import Arguments
from toolbridge.records.text import describe
from toolbridge.tools.arguments import parse
from toolbridge.tools.tool import AnyTool

_ID_NAME, _ID_VALUE = re.compile(r"(?i:(^|_)ids?)$|Ids?$"), re.compile(r"\S*[\d@]\S*")


@dataclass(eq=False, kw_only=True)
class Asked:
    """A call that a model asked for."""

    tool: str
    args: Arguments
    is_effect: bool | None
    """`None` if neither the record nor the new agent says."""
    message: int = 0
    """The number of the user's message, from 1. It is 0 if the script does not say."""
    path: tuple[int, ...] = ()
    """Its turn and its place in that turn, after those of each call that handed it down."""
    recorded: Recorded | None = None

    def __str__(self) -> str:
        return describe(self.tool, self.args, 200)

    def is_like(self, other: "Asked") -> bool:
        return (self.tool, self.args) == (other.tool, other.args)

    def precedes(self, other: "Asked") -> bool:
        """Calls of one turn have no order, and nor do those of sub-agents that one turn started."""
        for level, (mine, theirs) in enumerate(zip(self.path, other.path, strict=False)):
            if mine != theirs:
                return level % 2 == 0 and mine < theirs
        return False

    @cached_property
    def identifiers(self) -> set[str]:
        return set(_identifiers("", self.args))

    @property
    def told(self) -> str | None:
        """What the model read."""
        if (recorded := self.recorded) is None:
            return None
        if recorded.told is None and recorded.decision == "deny":  # an export from before `told`
            return f"Not run: a reviewer denied it: {recorded.reason}"
        return recorded.result if recorded.told is None else recorded.told

    @property
    def failed(self) -> bool:
        recorded = self.recorded
        return recorded is not None and (recorded.result is None or bool(recorded.failed))

    def may_be_changed_by(self, effect: "Asked") -> bool:
        """For a read. Where either names nothing, nothing shows that they are about different things."""
        if not (self.identifiers and effect.identifiers):
            return True
        return any(name in self.identifiers or name in (self.told or "") for name in effect.identifiers)


def _identifiers(name: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _identifiers(inner, item)
    elif isinstance(value, list):
        for item in value:
            yield from _identifiers(name, item)
    elif value not in (None, "") and (
        _ID_NAME.search(name) or (isinstance(value, str) and _ID_VALUE.fullmatch(value))
    ):
        yield str(value)


def is_passed_on(tool: AnyTool) -> bool:
    """It only gives work to another agent, whose own calls are what counts."""
    declared = tool.declaration
    return bool(declared.agent or (declared.transfer and declared.transfer.agent))


def has_effects(tool: AnyTool) -> bool:
    """Calling a person into the chat is one."""
    return tool.declaration.effect != "read" or tool.declaration.transfer is not None


class Reader:
    """Reads scripts by the new agent's declarations, so that two spellings of one call are equal."""

    def __init__(self, tools: Mapping[str, Mapping[str, AnyTool]]) -> None:
        """`tools` is by agent, the root first, and then by name."""
        self._tools = tools

    def calls_in(self, root: Script) -> list[Asked]:
        """With those of its sub-agents in place of the calls that started them."""
        started = {
            call.recorded.child
            for s in (root, *root.children)
            for t in s.turns
            for call in t.calls
            if call.recorded
        }
        calls = list(self._walk(root, root, ()))
        for place, child in enumerate(root.children):
            if place not in started:  # an older export does not say which call started it
                calls += self._walk(root, child, (len(root.turns), place))
        return calls

    def _walk(self, root: Script, script: Script, above: tuple[int, ...]) -> Iterator[Asked]:
        for step, turn in enumerate(script.turns):
            for place, call in enumerate(turn.calls):
                path, child = (*above, step, place), call.recorded.child if call.recorded else None
                if child is not None:
                    yield from self._walk(root, root.children[child], path)
                elif asked := self._asked(turn.handed_to or script.agent, call):
                    asked.path, asked.message = path, bisect_right(root.starts or (), path[0])
                    yield asked

    def _asked(self, agent: str, call: ScriptedCall) -> Asked | None:
        """`None` for a call that asks for nothing by itself: one that is invalid, or is passed on."""
        among = (self._tools.get(agent, {}), *self._tools.values())
        tool, recorded = next((each[call.name] for each in among if call.name in each), None), call.recorded
        if call.name == names.READ_TOOL:
            return Asked(tool=call.name, args={}, is_effect=False)
        if tool and is_passed_on(tool):
            return None
        args = None
        with suppress(Exception):  # validators are the application's code
            args = read_arguments(tool, call.arguments)[0] if tool else None
        if args is None and (recorded is None or recorded.outcome == "invalid"):
            return None
        if args is None and recorded and not (recorded.outcome or recorded.decision or recorded.result):
            return None  # that is how an older export shows an invalid call
        if args is None:
            args = {"(as written)": call.arguments}
            with suppress(ValueError):
                args = parse(call.arguments)
        said = [recorded.effect != "read"] if recorded and recorded.effect else []
        said += [has_effects(tool)] if tool else []
        is_effect = any(said) if said else None
        return Asked(tool=call.name, args=args, is_effect=is_effect, recorded=recorded)


class Answers:
    """Gives each call of a rehearsal the past call that stands for it, if there is one."""

    def __init__(self, past: list[Asked]) -> None:
        self._past = past
        self._used: set[Asked] = set()
        self._made: dict[Asked, object] = {}
        """The effects that have been asked for so far, each with its turn."""

    def find(self, call: Asked, turn: object) -> Asked | None:
        alike = [each for each in self._past if each.is_like(call) and each.told is not None]
        unused = sorted(
            (each for each in alike if each not in self._used), key=lambda each: each.message != call.message
        )
        if call.is_effect:
            found = next(iter(unused), None)
            self._made[found or call] = turn
        else:
            found = next((each for each in (*unused, *reversed(alike)) if self._holds(each, turn)), None)
        self._used.update([found] if found else [])
        return found

    def _holds(self, read: Asked, turn: object) -> bool:
        """Whether the effects that bear on a past read stand now as they stood then."""
        made = {effect for effect, its_turn in self._made.items() if its_turn != turn}
        happened = [each for each in self._past if each.is_effect and not each.failed]
        lacking = [each for each in happened if each.precedes(read) and each not in made]
        early = [each for each in happened if read.precedes(each) and each in made]
        new = [each for each in made if each.recorded is None]
        return not any(map(read.may_be_changed_by, (*lacking, *early, *new)))
