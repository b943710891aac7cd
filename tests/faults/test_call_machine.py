"""Random decisions, edits, failures and time against the rules that the workflow runs.

The machine plays the outside world: a truthful payment system, truthful people and an unreliable network.
"""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from toolbridge.records.base import digest
from toolbridge.records.calls import Finding, Plan, Policy
from toolbridge.records.decisions import Decision
from toolbridge.records.messages import AssistantMessage, ToolCall
from toolbridge.records.state import Exchange, Stage, State
from toolbridge.records.tasks import AgentSettings, Report, Review
from toolbridge.records.turns import Turn
from toolbridge.records.usage import Charge
from toolbridge.workflows.calls.batch import Calls
from toolbridge.workflows.calls.machine import KEY_LIFETIME, TRANSITIONS, CallLife
from toolbridge.workflows.journal import Journal

SECOND = timedelta(seconds=1)
TIMEOUT, SETTLE, EXPIRY = 30 * SECOND, 60 * SECOND, timedelta(hours=30)
ARGS = st.fixed_dictionaries({"order": st.sampled_from("AB"), "cents": st.sampled_from([100, 900])})
PEOPLE = st.sampled_from(["reviewer-1", "reviewer-2", "REVIEWER-1"])
FATES = ["ok", "lost_after", "lost_before", "lands_late", "refused", "not_started", "no_worker"]
PICK = st.integers(0, 5)


def quorum(args):
    return 2 if args["cents"] > 500 else 1


def when_any(*stages):
    return precondition(lambda machine: machine.at(*stages))


class World(RuleBasedStateMachine):
    @initialize(
        effect=st.sampled_from(["once", "idempotent"]),
        gated=st.sampled_from([True, True, False]),
        keyed=st.booleans(),
        check=st.sampled_from(["settle", "reconcile", None]),
        parallel=st.booleans(),
    )
    def declare(self, effect, gated, keyed, check, parallel):
        self.keyed, self.now = keyed, datetime(2026, 1, 1, tzinfo=UTC)
        self.policy = Policy(
            effect=effect,
            gated=gated,
            timeout=TIMEOUT,
            attempts=2,
            max_result_chars=100,
            reconciles=check is not None,
            settle=SETTLE if check == "settle" else None,
        )
        times = dict.fromkeys(("model_timeout", "model_patience", "queue_timeout"), SECOND)
        loaded = AgentSettings(models=["m"], max_steps=99, parallel_calls=parallel, context_budget=1, **times)
        self.cancelled = False
        self.adopt(State(agent="a", exchange=Exchange(message_id="m", prompt="p", settings=loaded)))
        self.effects = []  # (when it lands, what it is unique by, call ID)
        self.approvals = set()  # (call ID, the values, person)
        self.requests, self.results, self.asked = [], Counter(), []

    def adopt(self, state):
        self.journal = Journal(
            state,
            workflow_id="w",
            first_run_id="r",
            now=lambda: self.now,
            observe=self.observe,
            patched=lambda id: True,
        )
        self.journal.cancelled = self.cancelled
        self.calls = Calls(self.journal)

    def observe(self, event):
        if event.kind == "request":
            self.requests.append(event.request)
        if event.kind == "call":
            self.results[event.call_id] += 1
            happened = any(call_id in (event.call_id, event.call.shared_from) for *_, call_id in self.effects)
            assert happened or event.call.is_error or event.call.shared_from, (
                "success was said of a non-event"
            )
            assert not (happened and event.call.is_error), "failure was said of something that happened"

    def at(self, *stages):
        return [life for life in self.calls.lives if life.call.stage in stages]

    def one(self, pick, *stages):
        lives = self.at(*stages)
        return lives[pick % len(lives)]

    def key(self, args):
        return args["order"] if self.keyed else None

    def review_of(self, args):
        return Review(
            status="ask", text="p", args=args, key=self.key(args), quorum=quorum(args), timeout=EXPIRY
        )

    def landings(self, life):
        unique = self.key(life.record.arguments) or life.record.id
        return [at for at, by, _ in self.effects if by == unique]

    @precondition(lambda machine: machine.calls.finished and not machine.cancelled)
    @rule(turn=st.lists(ARGS, min_size=1, max_size=3))
    def model_calls(self, turn):
        assert [result.call_id for result in self.calls.close()] == self.asked
        self.journal.state.step += 1
        self.asked = [f"{self.journal.state.step}-{n}-x" for n in range(len(turn))]
        message = AssistantMessage(
            calls=[ToolCall(id=id, wire_id="", name="pay", arguments="") for id in self.asked]
        )
        plans = [Plan(args=args, policy=self.policy, key=self.key(args)) for args in turn]
        self.calls.open(
            Turn(message=message, plans=plans, charge=Charge(model="m", day=self.now.date()), latency=SECOND)
        )
        self.calls.advance()

    @when_any(Stage.REVIEWING, Stage.REVIEWING_EDIT)
    @rule(pick=PICK, possible=st.sampled_from([True, True, True, False]))
    def review_returns(self, pick, possible):
        life = self.one(pick, Stage.REVIEWING, Stage.REVIEWING_EDIT)
        edit = life.call.undecided[0].args if life.call.undecided else None
        review = self.review_of(edit or life.record.arguments) if possible else Review(status="refused")
        self.calls.judge.edit_reviewed(life, review) if edit else life.reviewed(review)
        self.calls.advance()

    @when_any(Stage.AWAITING_APPROVAL, Stage.REVIEWING_EDIT)
    @rule(pick=PICK, by=PEOPLE)
    def someone_approves(self, pick, by):
        self.decide(
            self.one(pick, Stage.AWAITING_APPROVAL, Stage.REVIEWING_EDIT).call.request, "approve", by, None
        )

    @precondition(lambda machine: machine.requests)
    @rule(pick=PICK, action=st.sampled_from(["approve", "approve", "deny"]), by=PEOPLE, edit=st.none() | ARGS)
    def someone_answers_any_request_old_or_new(self, pick, action, by, edit):
        self.decide(
            self.requests[-1 - pick % len(self.requests)], action, by, edit if action == "approve" else None
        )

    def decide(self, request, action, by, edit):
        if action == "approve" and request.kind == "approval" and self.now <= request.expires_at:
            self.approvals.add((request.call_id, digest(edit or request.args), by.lower()))
        self.calls.judge.receive(Decision(request_id=request.id, action=action, by=by, args=edit))
        self.calls.advance()

    @when_any(Stage.RUNNING)
    @rule(pick=PICK, fate=st.sampled_from(FATES))
    def attempt_ends(self, pick, fate):
        life = self.one(pick, Stage.RUNNING)
        args, earlier = life.record.arguments, self.landings(life)
        if fate in ("ok", "lost_after", "lands_late"):
            voters = {vote[2] for vote in self.approvals if vote[:2] == (life.record.id, digest(args))}
            assert not self.policy.gated or len(voters) >= quorum(args), "an effect without its quorum"
            remembered = earlier and life.call.entered_at - earlier[0] < timedelta(hours=24)
            if not (self.policy.effect == "idempotent" and remembered):
                lands = self.now + (TIMEOUT + SETTLE if fate == "lands_late" else timedelta(0))
                self.effects.append((lands, self.key(args) or life.record.id, life.record.id))
        life.attempted(Report(status="unknown" if fate.startswith(("lost", "lands")) else fate))
        self.calls.advance()

    @when_any(Stage.RECONCILING)
    @rule(pick=PICK, reachable=st.sampled_from([True, True, True, False]))
    def reconcile_returns(self, pick, reachable):
        life = self.one(pick, Stage.RECONCILING)
        seen = any(at <= life.call.entered_at for at in self.landings(life))  # it may have looked at once
        life.reconciled(
            Finding(status="unknown" if not reachable else "happened" if seen else "not_happened")
        )
        self.calls.advance()

    @when_any(Stage.IN_DOUBT)
    @rule(pick=PICK, by=PEOPLE)
    def someone_finds_out(self, pick, by):
        life = self.one(pick, Stage.IN_DOUBT)
        happened = bool(self.landings(life))
        self.calls.judge.receive(
            Decision(request_id=life.call.request.id, action="resolve", by=by, happened=happened)
        )
        self.calls.advance()

    @precondition(lambda machine: any(life.call.wake_at for life in machine.calls.lives))
    @rule(span=st.sampled_from([SECOND, TIMEOUT, TIMEOUT + SETTLE, KEY_LIFETIME + 7200 * SECOND, 2 * EXPIRY]))
    def time_passes(self, span):
        self.now += span
        self.calls.advance()

    @when_any(*set(Stage) - {Stage.DONE})
    @rule(event=st.sampled_from(["continue_as_new"] * 4 + ["cancel"]))
    def temporal_steps_in(self, event):
        self.cancelled |= event == "cancel"
        self.adopt(State.unpack(self.journal.state.pack()))
        self.calls.advance()

    @precondition(lambda machine: machine.calls.finished and machine.cancelled)
    @rule()
    def another_run_would_begin(self):
        self.cancelled = self.journal.cancelled = False

    @invariant()
    def no_second_effect(self):
        assert max(Counter(by for _, by, _ in self.effects).values(), default=0) <= 1, "a second effect"

    @invariant()
    def one_result_for_each_call(self):
        for life in self.calls.lives:
            assert self.results[life.record.id] == (life.call.stage is Stage.DONE)

    @invariant()
    def never_stuck(self):
        blocked = self.at(Stage.PLANNED, Stage.SHARING, Stage.DONE)
        assert self.calls.finished or len(blocked) < len(self.calls.lives)


def explore(examples, **options):
    quiet = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    run_machine(
        World,
        settings=settings(
            max_examples=examples, stateful_step_count=40, derandomize=True, **quiet, **options
        ),
    )


def test_the_guarantees_hold_and_calls_move_only_as_the_table_says(monkeypatch):
    moves, enter = set(), CallLife.enter

    def watched(life, stage, **options):
        moves.add((life.call.stage, stage))
        enter(life, stage, **options)

    monkeypatch.setattr(CallLife, "enter", watched)
    explore(300)
    table = {(source, target) for source, targets in TRANSITIONS.items() for target in targets}
    assert moves <= table
    assert {target for _, target in moves} == set(Stage) - {Stage.PLANNED}


@pytest.mark.parametrize(
    ("method", "sabotage", "caught"),
    [
        ("_give_up", CallLife.finish, "failure was said of something that happened"),
        ("claim_key", lambda life: True, "a second effect|was said of"),
        ("ask_approval", lambda life, review: life._ask("approval"), "without its quorum"),
    ],
)
def test_the_machine_notices_when_a_protection_is_removed(monkeypatch, method, sabotage, caught):
    monkeypatch.setattr(CallLife, method, sabotage)
    with pytest.raises(AssertionError, match=caught):
        explore(500, phases=["generate"], report_multiple_bugs=False)


def test_the_diagram_in_the_docs_is_the_table_in_the_code():
    text = (Path(__file__).parents[2] / "docs" / "guarantees.md").read_text()
    drawn = set(re.findall(r"^ +(\w+) --> (\w+)", text, re.MULTILINE))
    assert drawn == {
        (source.value, target.value) for source, targets in TRANSITIONS.items() for target in targets
    }
