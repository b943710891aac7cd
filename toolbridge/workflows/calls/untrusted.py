"""Marking a conversation that has read untrusted text, and telling reviewers what it read.

The mark goes on when a turn's results enter the transcript, so the calls of that same turn run as they would
have. The approval machine does the asking.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from toolbridge.records import names
from toolbridge.records.base import Arguments
from toolbridge.records.text import clip, compact_json, describe
from toolbridge.records.untrusted import Exposure, Source

if TYPE_CHECKING:
    from toolbridge.workflows.run.journal import Journal
    from toolbridge.workflows.run.state import State

    from .machine import CallMachine, OpenCall

# Ten sub-agents can start in one workflow task, and each is given all that is kept.
_SOURCES_KEPT, _TEXT_BYTES, _USER_BYTES = 20, 150_000, 30_000
_SOURCES_SHOWN, _PASSAGE_BYTES, _CHARS_BEFORE = 5, 600, 200
_VALUES_SOUGHT, _VALUES_SHOWN, _VALUE_CHARS, _FEWEST_CHARS = 50, 10, 100, 3
_WORD = re.compile(r"[^\s\"'<>()\[\]{},;]{6,}")
_ADDRESS_LIKE = re.compile(r"[@/\d]|\w\.\w")


# Bringing text in


def is_in_result(call: CallMachine) -> bool:
    """Whether the call's result may hold untrusted text. One that never reached its tool has none."""
    state, record = call.state, call.record
    if state.saga:
        return any(step.record.untrusted for step in _members(call.journal.state, record.id))
    if record.tool == names.READ_TOOL:
        kept = call.journal.state.long_texts or ()
        return any(text.untrusted and text.id == record.arguments.get("id") for text in kept)
    if not _is_declared(state):
        return False
    return (
        bool(state.attempts) or record.outcome == "ok" or (record.outcome == "error" and not record.key_held)
    )


def _is_declared(call: OpenCall) -> bool:
    """When the call was planned, or by whatever gave its result: a newer worker, a key or a sub-agent."""
    return bool(call.untrusted or (call.policy and call.policy.untrusted))


def _members(run: State, saga_id: str) -> list[OpenCall]:
    return [call for call in run.calls if call.record.saga == saga_id]


def exposure_after(journal: Journal, calls: list[OpenCall]) -> Exposure | None:
    """The run's mark once it has read these. An open call counts too, for the parent of a terminated run."""
    before = journal.state.untrusted
    new = [source for call in calls for source in _sources_of(journal, call)]
    if not new:
        return before
    # The first entry wins, since a sub-agent's copy of a source may have lost its text.
    merged: dict[tuple[str, str], Source] = {}
    for source in (*(before.sources if before else ()), *new):
        merged.setdefault((source.workflow_id, source.call_id), source)
    kept, room = [], _TEXT_BYTES
    for source in islice(reversed(merged.values()), _SOURCES_KEPT):
        kept.append(source.model_copy(update={"text": _within(source.text, min(room, _TEXT_BYTES // 3))}))
        room -= _size(kept[-1].text)
    return Exposure(sources=kept[::-1], user_text=before.user_text if before else None)


def _sources_of(journal: Journal, call: OpenCall) -> list[Source]:
    record = call.record
    if call.subagent and call.subagent.result and call.subagent.result.exposure:
        return call.subagent.result.exposure.sources
    brought = record.untrusted if record.duration is not None else _is_declared(call) and call.attempts
    if call.saga or not brought:  # a saga's steps speak for themselves
        return []
    title = describe(record.tool, record.arguments, 200)
    return [
        Source(
            workflow_id=journal.workflow_id,
            call_id=record.id,
            tool=record.tool,
            title=title,
            text=record.result,
        )
    ]


def for_subagent(run: State) -> Exposure | None:
    return run.untrusted and run.untrusted.model_copy(update={"user_text": _user_text(run)})


def _user_text(run: State) -> str:
    if run.untrusted and run.untrusted.user_text is not None:
        return run.untrusted.user_text
    latest_first = (m.text for m in reversed(run.messages) if m.role == "user" and not m.notice)
    return _within("\n".join(text[:_USER_BYTES] for text in islice(latest_first, 100)), _USER_BYTES)


def _size(text: str) -> int:
    return len(compact_json(text).encode()) - len('""')


def _within(text: str, most_bytes: int) -> str:
    text = text[:most_bytes]
    while (size := _size(text)) > most_bytes:
        text = text[: len(text) * most_bytes // size]
    return text


# Acting after it


def _read_before(call: CallMachine) -> list[OpenCall]:
    """A saga's step has read the steps before it, through `ctx.earlier`."""
    steps = _members(call.journal.state, call.record.saga) if call.record.saga else ()
    return [step for step in steps if step is not call.state and step.record.untrusted]


def is_exposed(call: CallMachine) -> bool:
    """An undo never is: it gets the arguments that really ran, and no model asked for it."""
    return not call.state.undo and bool(call.journal.state.untrusted or _read_before(call))


def needs_review(call: CallMachine) -> bool:
    """A sub-agent or a saga does nothing itself. Each call that it makes is judged in its turn."""
    return bool(call.policy.acts or call.policy.sends) and is_exposed(call)


def shown_to_reviewer(call: CallMachine) -> dict[str, Any]:
    """The fields of a request that say what came in, and which of the arguments may have come from it."""
    exposure = exposure_after(call.journal, _read_before(call))
    sources = exposure.sources if exposure else []
    texts, said = [source.text.lower() for source in sources], _user_text(call.journal.state).lower()
    copied: dict[str, list[str]] = {}
    found_at: dict[int, int] = {}
    for name, value in islice(_values_in(call.record.arguments), _VALUES_SOUGHT):
        if sum(map(len, copied.values())) == _VALUES_SHOWN or _find(value, said) is not None:
            continue
        places = {n: at for n, text in enumerate(texts) if (at := _find(value, text)) is not None}
        if places and not any(value in whole for whole in copied.get(name, ())):
            copied.setdefault(name, []).append(clip(value, _VALUE_CHARS))
            found_at = places | found_at
    most_telling = sorted(range(len(sources)), key=lambda n: (n in found_at, n))[-_SOURCES_SHOWN:]
    shown = [_passage(sources[n], found_at.get(n, 0)) for n in sorted(most_telling)]
    return {"untrusted": shown, "copied": copied or None}


def _values_in(args: Arguments) -> Iterator[tuple[str, str]]:
    """Each argument's values whole, and then the addresses and numbers inside them."""
    leaves = [(name, leaf) for name, value in args.items() for leaf in islice(_leaves(value), _VALUES_SOUGHT)]
    yield from ((name, leaf) for name, leaf in leaves if len(leaf) >= _FEWEST_CHARS)
    for name, leaf in leaves:
        words = (word.rstrip(".:!?") for word in _WORD.findall(leaf))
        yield from ((name, word) for word in words if word != leaf and _ADDRESS_LIKE.search(word))


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, str):
        yield value.strip()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield str(value).removesuffix(".0")


def _find(value: str, lowered: str) -> int | None:
    """As it is, or as JSON spells it. It must stand by itself, so that 500 is not found in 15000."""
    for spelling in dict.fromkeys([value.lower(), compact_json(value)[1:-1].lower()]):
        at = -1
        for _ in range(20):
            if (at := lowered.find(spelling, at + 1)) < 0:
                break
            before, after = lowered[max(at - 2, 0) : at], lowered[at + len(spelling) :][:1]
            if not (after.isalnum() or (before[-1:].isalnum() and before[:1] != "\\")):
                return at
    return None


def _passage(source: Source, at: int) -> Source:
    start = max(at - _CHARS_BEFORE, 0)
    text = _within(source.text[start:], _PASSAGE_BYTES)
    whole = "…" * bool(start) + text + "…" * (start + len(text) < len(source.text))
    return source.model_copy(update={"text": whole})
