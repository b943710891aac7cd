"""The world around the call machine, for Hypothesis: runs, a payment system, people and a bad network.

The payment system, `reconcile` and people are truthful. A `Run` is real workflow code, with no Temporal.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from toolbridge.records.base import digest
from toolbridge.records.callbacks import Completion
from toolbridge.records.calls import Finding, Plan, Policy
from toolbridge.records.decisions import Decision
from toolbridge.records.keys import HeldKey
from toolbridge.records.messages import AssistantMessage, ToolCall
from toolbridge.records.runs import Say
from toolbridge.records.state import Exchange, Stage, State
from toolbridge.records.tasks import AgentSettings, LateReport, Report, Review
from toolbridge.records.turns import Turn
from toolbridge.records.usage import Charge
from toolbridge.workflows import key_holder
from toolbridge.workflows.calls.batch import Calls
from toolbridge.workflows.calls.executors import KeyExecutor
from toolbridge.workflows.calls.reset import KEY_LIFETIME
from toolbridge.workflows.journal import Journal

SECOND = timedelta(seconds=1)
TIMEOUT, SETTLE, EXPIRY = 30 * SECOND, 60 * SECOND, timedelta(hours=30)
ARGS = st.fixed_dictionaries({"order": st.sampled_from("AB"), "cents": st.sampled_from([100, 900])})
PEOPLE = st.sampled_from(["reviewer-1", "reviewer-2", "REVIEWER-1"])
FATES = [
    "ok",
    "ok",
    "lost_after",
    "lost_before",
    "lands_late",
    "refused",
    "not_started",
    "no_worker",
    "stricter",
    "pending",
    "pending",
    "lost_pending",
]
PICK = st.integers(0, 5)
NOT_BEGUN = (Stage.PLANNED, Stage.CLAIMING, Stage.REVIEWING, Stage.AWAITING_APPROVAL, Stage.MARKING)
KEY_STAGES = (Stage.CLAIMING, Stage.CLAIMING_EDIT, Stage.MARKING, Stage.RELEASING)
SMOOTH = (*KEY_STAGES, Stage.REVIEWING, Stage.AWAITING_APPROVAL, Stage.RUNNING)


def quorum(args):
    return 2 if args["cents"] > 500 else 1


def when_any(*stages):
    return precondition(lambda world: world.at(*stages))


@dataclass
class Effect:
    lands: datetime
    thing: tuple
    """What must happen once."""
    call: tuple
    args: dict


class Run:
    def __init__(self, world, number):
        self.world, self.id, self.began = world, f"run-{number}", world.now
        self.cancelled, self.resets, self.saved = False, 0, []
        self.adopt(
            State(
                agent="a",
                context={"customer": number // 2},
                exchange=Exchange(message_id="m", prompt="p", settings=world.settings),
            )
        )

    def adopt(self, state):
        self.journal = Journal(
            state,
            workflow_id=self.id,
            first_run_id=self.id,
            now=lambda: self.world.now,
            observe=lambda event: self.world.observe(self, event),
            patched=lambda id: True,
            flaw_in=lambda subject, decision: None,
        )
        self.journal.cancelled = self.cancelled
        self.calls = Calls(self.journal)

    def advance(self):
        self.calls.advance()
        self.saved.append(self.journal.state.pack())


class World(RuleBasedStateMachine):
    @initialize(
        effect=st.sampled_from(["once", "idempotent"]),
        gated=st.sampled_from([True, True, False]),
        keys=st.sampled_from([None, "key", "remember", "remember"]),
        check=st.sampled_from(["settle", "reconcile", None]),
        order=st.sampled_from(["parallel", "parallel", "in order", "halting"]),
        waits=st.sampled_from([None, "annotated", "unannotated"]),
    )
    def declare(self, effect, gated, keys, check, order, waits):
        self.waits, self.callbacks = waits, []
        self.keys, self.now = keys, datetime(2026, 1, 1, tzinfo=UTC)
        self.policy = Policy(
            effect=effect,
            gated=gated,
            timeout=TIMEOUT,
            attempts=2,
            max_result_chars=100,
            reconciles=check is not None,
            waits=waits == "annotated" or None,
            settle=SETTLE if check == "settle" else None,
            remember=timedelta(days=3650) if keys == "remember" else None,
        )
        self.settings = AgentSettings(
            models=["m"],
            max_steps=99,
            parallel_calls=order == "parallel",
            halt_on_error=order == "halting",
            context_budget=1,
            **dict.fromkeys(("model_timeout", "model_patience", "queue_timeout"), SECOND),
        )
        self.effects, self.requests, self.unreported = [], [], []
        self.approvals = set()  # (call, the values, person)
        self.holders = {order: HeldKey(tool="pay", key=order) for order in "AB"}
        self.started = 2 if keys == "remember" else 1
        self.runs = [Run(self, number) for number in range(self.started)]

    def observe(self, run, event):
        if event.kind == "request":
            self.requests.append((run, event.request))
        if event.kind != "call":
            return
        call = event.call
        told = [e for e in run.journal.events if e.kind == "call" and e.call_id == call.id]
        assert len(told) == 1, "a call had two results"
        if not call.is_error:
            same = [e for e in self.effects if e.thing == self.thing(run, call)]
            assert same, "success was said of a non-event"
            if "paid for" in call.result:
                customer = run.journal.state.context["customer"]
                assert f"paid for {customer}" in call.result, "one customer read another's receipt"
        elif "may have happened all the same" not in call.result and not self.told_it_was_done(call):
            own = [e for e in self.effects if e.call == (run.id, call.id) and e.args == call.arguments]
            assert not own, "failure was said of something that happened"

    def told_it_was_done(self, call):
        return "already called for the same thing" in call.result or "is done only once" in call.result

    def at(self, *stages):
        return [(run, m) for run in self.runs for m in run.calls.machines if m.call.stage in stages]

    def one(self, pick, *stages):
        found = self.at(*stages)
        return found[pick % len(found)]

    def key(self, args):
        return args["order"] if self.keys else None

    def thing(self, run, record):
        if self.keys == "remember":
            return (record.arguments["order"],)
        return run.id, self.key(record.arguments) or record.id

    def landings(self, run, machine):
        return [effect for effect in self.effects if effect.thing == self.thing(run, machine.record)]

    @precondition(lambda world: any(run.calls.finished for run in world.runs))
    @rule(pick=PICK, turn=st.lists(ARGS, min_size=1, max_size=3))
    def model_calls(self, pick, turn):
        idle = [run for run in self.runs if run.calls.finished]
        run = idle[pick % len(idle)]
        asked = [machine.record.id for machine in run.calls.machines]
        assert [result.call_id for result in run.calls.close()] == asked
        if run.cancelled:
            run = self.replace(run)
        state = run.journal.state
        state.step += 1
        state.queue.clear()  # a message that interrupted is now the one being answered
        ids = [f"{state.step}-{n}-{digest(args)[:4]}" for n, args in enumerate(turn)]
        message = AssistantMessage(
            calls=[ToolCall(id=id, wire_id="", name="pay", arguments="") for id in ids]
        )
        plans = [Plan(args=args, policy=self.policy, key=self.key(args)) for args in turn]
        charge = Charge(model="m", day=self.now.date())
        run.calls.open(Turn(message=message, plans=plans, charge=charge, latency=SECOND))
        run.advance()

    def replace(self, run):
        self.runs[self.runs.index(run)] = new = Run(self, self.started)
        self.started += 1
        return new

    @when_any(*KEY_STAGES)
    @rule(pick=PICK, twice=st.booleans())
    def holder_answers(self, pick, twice):
        run, machine = self.one(pick, *KEY_STAGES)
        task = KeyExecutor(run.journal, machine.call).task()
        for _ in range(1 + twice):  # its activity is retried if the first answer is lost
            answer = key_holder.apply(self.holders[task.key], task.change)
            if answer.status == "open" and not self.is_open(answer.other, task.key):
                takeover = task.change.model_copy(update={"replaces": answer.other.id})
                answer = key_holder.apply(self.holders[task.key], takeover)
        machine.on(answer)
        run.advance()

    def is_open(self, claimant, key):
        return any(
            run.id == claimant.workflow_id and run.calls.wants_key(claimant.call_id, key) for run in self.runs
        )

    @when_any(Stage.REVIEWING, Stage.REVIEWING_EDIT)
    @rule(pick=PICK, possible=st.sampled_from([True, True, True, True, False]))
    def review_returns(self, pick, possible):
        run, machine = self.one(pick, Stage.REVIEWING, Stage.REVIEWING_EDIT)
        args = machine.call.undecided[0].args if machine.call.undecided else machine.record.arguments
        review = Review(
            status="ask", text="p", args=args, key=self.key(args), quorum=quorum(args), timeout=EXPIRY
        )
        machine.on(review if possible else Review(status="refused"))
        run.advance()

    @when_any(Stage.AWAITING_APPROVAL, Stage.REVIEWING_EDIT)
    @rule(pick=PICK, people=st.lists(PEOPLE, min_size=1, max_size=3))
    def people_approve(self, pick, people):
        run, machine = self.one(pick, Stage.AWAITING_APPROVAL, Stage.REVIEWING_EDIT)
        request = machine.call.request
        for by in people:
            self.decide(run, request, "approve", by, None)

    @when_any(Stage.AWAITING_APPROVAL)
    @rule(pick=PICK, by=PEOPLE, edit=ARGS, reviewed=st.booleans())
    def someone_edits(self, pick, by, edit, reviewed):
        run, machine = self.one(pick, Stage.AWAITING_APPROVAL)
        self.decide(run, machine.call.request, "approve", by, edit)
        if reviewed and self.at(Stage.REVIEWING_EDIT):
            self.review_returns(pick=pick, possible=True)

    @precondition(lambda world: world.requests)
    @rule(pick=PICK, action=st.sampled_from(["approve", "approve", "deny"]), by=PEOPLE, edit=st.none() | ARGS)
    def someone_answers_any_request_old_or_new(self, pick, action, by, edit):
        run, request = self.requests[-1 - pick % len(self.requests)]
        if run in self.runs:
            self.decide(run, request, action, by, edit if action == "approve" else None)

    def decide(self, run, request, action, by, edit):
        if action == "approve" and request.kind == "approval" and self.now <= request.expires_at:
            self.approvals.add(((run.id, request.call_id), digest(edit or request.args), by.lower()))
        run.calls.decide(Decision(request_id=request.id, action=action, by=by, args=edit))
        run.advance()

    @when_any(Stage.RUNNING)
    @rule(pick=PICK, fate=st.sampled_from(FATES), early=st.booleans())
    def attempt_ends(self, pick, fate, early):
        run, machine = self.one(pick, Stage.RUNNING)
        machine.on(self.attempt(run, machine, fate, early))
        run.advance()

    def attempt(self, run, machine, fate, early):
        """What the tool's activity does."""
        call, record, reset = machine.call, machine.record, str(run.resets) if run.resets else None
        keyed = self.policy.effect == "idempotent" and self.keys and self.now < run.began + KEY_LIFETIME
        if reset != call.cleared_reset and not keyed:
            return Report(status="reset", reset=reset)
        if call.unknown_since and self.now >= (call.first_try_at or self.now) + KEY_LIFETIME:
            fate = "refused"
        if fate == "stricter":
            checks = not (call.unknown_since or call.gate_confirmed)
            return Report(status="refused", reset=reset, stricter=self.policy if checks else None)
        receipt = f"paid for {run.journal.state.context['customer']}"
        if fate.endswith("pending") and not self.waits:
            fate = "ok"
        if fate in ("ok", "lost_after", "lands_late", "pending", "lost_pending"):
            approved = {
                by for *what, by in self.approvals if what == [(run.id, record.id), digest(record.arguments)]
            }
            assert not self.policy.gated or len(approved) >= quorum(record.arguments), (
                "an effect without its quorum"
            )
            earlier = self.landings(run, machine)
            if not (
                self.policy.effect == "idempotent"
                and earlier
                and self.now - earlier[0].lands < 24 * 3600 * SECOND
            ):
                delay = (
                    TIMEOUT + (self.policy.settle or timedelta(0)) if fate == "lands_late" else timedelta(0)
                )
                self.effects.append(
                    Effect(self.now + delay, self.thing(run, record), (run.id, record.id), record.arguments)
                )
        if fate.endswith("pending"):
            self.callbacks.append((run, Completion(call_id=record.id, result=receipt)))
            if early:
                run.calls.complete(self.callbacks[-1][1])
        if not fate.startswith(("lost", "lands")):
            return Report(status=fate, text=receipt if fate == "ok" else "", reset=reset, wait=EXPIRY)
        known = Report(status="not_started") if fate == "lost_before" else Report(status="ok", text=receipt)
        if fate == "lost_pending":
            known = Report(status="pending", wait=EXPIRY)
        late = LateReport(
            first_run_id=run.id,
            call_id=record.id,
            attempt=len(record.attempts) + 1,
            args_digest=digest(record.arguments),
            report=known,
        )
        self.unreported.append((run, late))
        return Report(status="unknown", reset=reset)

    @when_any(*SMOOTH)
    @rule(pick=PICK, steps=st.integers(2, 8), by=PEOPLE)
    def all_goes_well_for_a_while(self, pick, steps, by):
        """Single random steps seldom get as far as a payment, and most faults need one."""
        for _ in range(steps):
            if self.at(*KEY_STAGES):
                self.holder_answers(pick=pick, twice=False)
            elif self.at(Stage.REVIEWING):
                self.review_returns(pick=pick, possible=True)
            elif self.at(Stage.AWAITING_APPROVAL):
                self.people_approve(pick=pick, people=[by, "reviewer-2"])
            elif self.at(Stage.RUNNING):
                self.attempt_ends(pick=pick, fate="ok", early=False)

    @precondition(lambda world: world.unreported)
    @rule(pick=PICK)
    def a_worker_reports_late(self, pick):
        run, late = self.unreported.pop(pick % len(self.unreported))
        if run in self.runs:
            run.calls.report_late(late)
            run.advance()

    @precondition(lambda world: world.callbacks)
    @rule(pick=PICK)
    def a_webhook_calls_perhaps_again(self, pick):
        run, completion = self.callbacks[-1 - pick % len(self.callbacks)]
        if run in self.runs:
            run.calls.complete(completion)
            run.advance()

    @when_any(*NOT_BEGUN)
    @rule(pick=PICK)
    def someone_completes_a_call_that_has_not_begun(self, pick):
        run, machine = self.one(pick, *NOT_BEGUN)
        if not machine.record.attempts:
            run.calls.complete(Completion(call_id=machine.record.id, result="forged"))
            run.advance()

    @when_any(Stage.ACCEPTING)
    @rule(pick=PICK)
    def a_completion_passes_the_guard(self, pick):
        run, machine = self.one(pick, Stage.ACCEPTING)
        machine.on(Report(status="ok", text=machine.call.completion.result))
        run.advance()

    @when_any(Stage.RECONCILING)
    @rule(pick=PICK, reachable=st.sampled_from([True, True, True, False]))
    def reconcile_returns(self, pick, reachable):
        run, machine = self.one(pick, Stage.RECONCILING)
        seen = any(
            e.lands <= machine.call.entered_at for e in self.landings(run, machine)
        )  # it may look at once
        machine.on(Finding(status="unknown" if not reachable else "happened" if seen else "not_happened"))
        run.advance()

    @when_any(Stage.IN_DOUBT)
    @rule(pick=PICK, people=st.lists(PEOPLE, min_size=1, max_size=3))
    def people_find_out(self, pick, people):
        run, machine = self.one(pick, Stage.IN_DOUBT)
        request, happened = machine.call.request, bool(self.landings(run, machine))
        for by in people:
            run.calls.decide(Decision(request_id=request.id, action="resolve", by=by, happened=happened))
        run.advance()

    @precondition(lambda world: any(m.call.wake_at for run in world.runs for m in run.calls.machines))
    @rule(span=st.sampled_from([SECOND, TIMEOUT, TIMEOUT + SETTLE, KEY_LIFETIME + 7200 * SECOND, 2 * EXPIRY]))
    def time_passes(self, span):
        self.now += span
        for run in self.runs:
            run.advance()

    @when_any(*Stage)
    @rule(pick=PICK, event=st.sampled_from(["continue", "continue", "cancel", "interrupt", "terminate"]))
    def temporal_steps_in(self, pick, event):
        run, _ = self.one(pick, *Stage)
        if event == "terminate":
            self.replace(run)
            return
        run.cancelled |= event == "cancel"
        state = run.journal.state
        if event == "interrupt":
            state.queue.append(Say(id="stop", text="Stop.", interrupt=True))
        run.adopt(State.unpack(state.pack()))
        run.advance()

    @when_any(*Stage)
    @rule(pick=PICK, back=PICK, cancel=st.sampled_from([False, False, True]))
    def an_operator_resets_a_run(self, pick, back, cancel):
        run, _ = self.one(pick, *Stage)
        run.saved = run.saved[: max(len(run.saved) - 1 - back, 1)]
        self.now += SECOND
        run.resets, state = run.resets + 1, State.unpack(run.saved[-1])
        run.cancelled |= cancel
        state.reset_at = self.now
        run.adopt(state)
        run.advance()

    @invariant()
    def no_second_effect(self):
        assert max(Counter(effect.thing for effect in self.effects).values(), default=0) <= 1, (
            "a second effect"
        )

    @invariant()
    def a_call_has_its_result_when_it_is_done(self):
        for _, machine in self.at(*set(Stage) - {Stage.RELEASING}):
            assert (machine.record.outcome is not None) == (machine.call.stage is Stage.DONE)

    @invariant()
    def never_stuck(self):
        for run in self.runs:
            moving = [
                m
                for m in run.calls.machines
                if m.call.stage not in (Stage.PLANNED, Stage.SHARING, Stage.DONE)
            ]
            assert run.calls.finished or moving
