"""Saved runs must replay on today's code, and tell the same story: clients read the audit record by replay.

If one fails here, put the change behind a switch. See toolbridge/workflows/compat.py.
"""

import json

import pytest
from temporalio.workflow import NondeterminismError

from tests.support.histories import FOLDER, TODAYS, replayed, story_of
from toolbridge.records.base import Record
from toolbridge.workflows import compat
from toolbridge.workflows.released import gate

SAVED = sorted([*FOLDER.glob("*.json"), *TODAYS.glob("*.json")])
OTHERS = sorted(FOLDER.glob("**/others/*.json"))


def changes(saved, found, place=""):
    """Where a saved value is missing or different. A field that has been added since is no change."""
    if isinstance(saved, dict) and isinstance(found, dict):
        return [c for name in saved for c in changes(saved[name], found.get(name), f"{place}.{name}")]
    if isinstance(saved, list) and isinstance(found, list) and len(saved) == len(found):
        return [c for n in range(len(saved)) for c in changes(saved[n], found[n], f"{place}[{n}]")]
    return [] if saved == found else [(place, saved, found)]


async def changes_on_replay(path):
    return changes(json.loads(story_of(path).read_text()), await replayed(path.read_text()))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
async def test_a_saved_history_gives_its_saved_events_and_state(path):
    assert await changes_on_replay(path) == []


async def test_the_saved_histories_of_locks_and_records_replay():
    kinds = set()
    for path in OTHERS:
        await replayed(text := path.read_text())
        started = json.loads(text)["events"][0]["workflowExecutionStartedEventAttributes"]
        kinds.add((path.parent.parent == TODAYS, started["workflowType"]["name"]))
    both = ("toolbridge.key", "toolbridge.archive")
    assert kinds >= {(False, kind) for kind in both} | {(True, kind) for kind in (*both, "toolbridge.quota")}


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


def test_a_record_keeps_the_fields_that_it_was_released_with():
    """A message's new field must default to `None`, or it changes the sizes that compaction goes by."""
    lines = (FOLDER / "format-1-fields.txt").read_text().splitlines()
    released = {name.rstrip(":"): set(fields) for name, *fields in map(str.split, lines)}
    released["BaseEvent"], released["ChatMessage"] = released.pop("Event"), released.pop("Say")
    for never_stored in ("Summary", "Status", "Progress", "EventPage", "TranscriptPage"):
        del released[never_stored]
    released["State"].difference_update({"claims", "reset"})  # `compat.state_fields` moves them
    released["ToolTask"].difference_update(
        {"original_run_id", "reset", "cleared_reset"}
    )  # never run as written
    homes = ("toolbridge.records", "toolbridge.workflows.run", "toolbridge.workflows.released")
    today = {kind.__name__: kind for kind in records() if kind.__module__.startswith(homes)}
    for name, fields in released.items():
        kind = today[name]
        added = {field: kind.model_fields[field] for field in kind.model_fields.keys() - fields}
        assert fields <= kind.model_fields.keys(), name
        assert [field for field in added if added[field].is_required()] == [], name
        if kind.__module__.endswith("messages"):
            assert [field for field in added if added[field].default is not None] == [], name
        if kind.model_config.get("extra") == "forbid":
            known = (
                table.get(name, set()) for table in (compat._FIELDS_OF_FORMAT_2, compat._FIELDS_OF_FORMAT_3)
            )
            assert added.keys() - {"format"} == set().union(*known), name
