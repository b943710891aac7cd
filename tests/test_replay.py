"""Saved runs must replay on today's code, and tell the same story: clients read the audit record by replay.

If one fails here, put the change behind a patch. See docs/architecture.md.
"""

import json

import pytest
from temporalio.workflow import NondeterminismError

from tests.support.histories import FOLDER, STORIES, replayed
from toolbridge.records.base import Record
from toolbridge.workflows.calls.machine import gate

SAVED = sorted(FOLDER.glob("*.json"))


def changes(saved, found, place=""):
    """Where a saved value is missing or different. A field that has been added since is no change."""
    if isinstance(saved, dict) and isinstance(found, dict):
        return [c for name in saved for c in changes(saved[name], found.get(name), f"{place}.{name}")]
    if isinstance(saved, list) and isinstance(found, list) and len(saved) == len(found):
        return [c for n in range(len(saved)) for c in changes(saved[n], found[n], f"{place}[{n}]")]
    return [] if saved == found else [(place, saved, found)]


async def changes_on_replay(path):
    return changes(json.loads((STORIES / path.name).read_text()), await replayed(path.read_text()))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
async def test_a_saved_history_gives_its_saved_events_and_state(path):
    assert await changes_on_replay(path) == []


async def test_a_history_that_the_code_would_not_make_is_caught():
    text = (FOLDER / "false_waives_it.1.json").read_text()
    broken = text.replace('"activityType":{"name":"toolbridge.review"}', '"activityType":{"name":"pay"}')
    assert broken != text
    with pytest.raises(NondeterminismError):
        await replayed(broken)


async def test_code_that_gives_the_same_commands_and_another_approver_is_caught(monkeypatch):
    grant = gate._grant
    monkeypatch.setattr(gate, "_grant", lambda moves, by: grant(moves, ["somebody-else"]))
    found = await changes_on_replay(FOLDER / "within_a_run_a_key_is_paid_and_approved_once.1.json")
    assert any(".approved_by" in place for place, *_ in found)


def records(kind=Record):
    return [found for child in kind.__subclasses__() for found in (child, *records(child))]


def test_a_field_that_was_added_to_a_released_record_is_stored_only_when_set():
    """Else it would change the sizes that compaction goes by, and what old workers are given."""
    lines = (FOLDER / "format-1-fields.txt").read_text().splitlines()
    released = {name.rstrip(":"): set(fields) for name, *fields in map(str.split, lines)}
    released["BaseEvent"] = released.pop("Event")
    for never_stored in ("Summary", "Status", "Progress", "EventPage", "TranscriptPage"):
        del released[never_stored]
    today = {kind.__name__: kind for kind in records() if kind.__module__.startswith("toolbridge.records")}
    for name, fields in released.items():
        kind = today[name]
        added = kind.model_fields.keys() - fields
        assert fields <= kind.model_fields.keys(), name
        assert [field for field in added if kind.model_fields[field].default is not None] == [], name
        if kind.model_config.get("extra") == "forbid":
            assert added == kind.ADDED_FIELDS, name
