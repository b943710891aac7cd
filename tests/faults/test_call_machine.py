"""Random decisions, edits, failures, resets and time against the rules that the workflow runs."""

import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test as run_machine

from tests.faults.call_world import World
from toolbridge.records.keys import KeyAnswer
from toolbridge.records.state import Stage
from toolbridge.workflows import key_holder
from toolbridge.workflows.calls import keys, reset
from toolbridge.workflows.calls.machine import HANDLERS, gate
from toolbridge.workflows.calls.machine.moves import Moves
from toolbridge.workflows.calls.machine.transitions import TRANSITIONS


def explore(examples, **options):
    quiet = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    chosen = settings(max_examples=examples, stateful_step_count=50, derandomize=True, **quiet, **options)
    run_machine(World, settings=chosen)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("examples", [150, pytest.param(1500, marks=pytest.mark.slow)])
def test_the_guarantees_hold(monkeypatch, examples):
    reached, enter = set(), Moves.enter

    def watched(moves, stage, **options):
        reached.add(stage)
        enter(moves, stage, **options)

    monkeypatch.setattr(Moves, "enter", watched)
    explore(examples)
    assert reached == set(Stage) - {Stage.DELEGATED, Stage.ACCOUNTING} or examples < 1000


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("owner", "name", "sabotage", "caught"),
    [
        (Moves, "give_up", Moves.end, "failure was said of something that happened|a second effect"),
        (keys, "claim", lambda state, call: None, "a second effect|was said of"),
        (gate, "_ask", lambda moves, review, votes: moves.ask("approval"), "without its quorum"),
        (reset, "may_have_run_before", lambda state, call: False, "failure was said of|a second effect"),
        (Moves, "expects_callback", True, "was said of a non-event|cannot go from"),
        (key_holder, "apply", lambda held, change: KeyAnswer(status="granted"), "a second effect|receipt"),
    ],
)
def test_the_machine_notices_when_a_protection_is_removed(monkeypatch, owner, name, sabotage, caught):
    monkeypatch.setattr(owner, name, sabotage)
    with pytest.raises(AssertionError, match=caught):
        explore(2000, phases=["generate"], report_multiple_bugs=False)


def test_every_stage_has_its_handlers_and_its_moves():
    assert set(HANDLERS) == {*TRANSITIONS, Stage.DONE} == set(Stage)


def test_the_docs_list_each_stage_with_the_moves_that_the_code_allows():
    text = (Path(__file__).parents[2] / "docs" / "guarantees.md").read_text()
    groups = {"its end": {"releasing", "done"}, "doubt": {"reconciling", "in_doubt"}}
    groups["a callback"] = {"awaiting_callback", "accepting"}
    listed = {
        stage: {name for word in targets.split(", ") for name in groups.get(word, {word.strip("`")})}
        for stage, targets in re.findall(
            r"^\| `(\w+)` \|.*\| (.*) \|$", text.partition("## A call's life")[2], re.M
        )
        if stage in TRANSITIONS
    }
    assert listed == TRANSITIONS
