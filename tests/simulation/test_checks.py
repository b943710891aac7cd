"""Each check must fail when the protection that it is about is taken away."""

from datetime import UTC, datetime

import pytest

from tests.simulation.app import App
from tests.simulation.feature import all_features
from tests.simulation.playing import play, shrink
from tests.simulation.scenario import Scenario, Step
from toolbridge import Chat, Client, Run
from toolbridge.activities.model import turn as model_turn
from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.tools import attempt, keys
from toolbridge.client.ownership import Ownership
from toolbridge.records.decisions import Verdict
from toolbridge.records.keys import key_digest
from toolbridge.records.status import FollowUp
from toolbridge.temporal.revocations import Revocations
from toolbridge.workflows.calls import limits, untrusted
from toolbridge.workflows.calls import turn as calls
from toolbridge.workflows.model import compaction
from toolbridge.workflows.run import regenerating
from toolbridge.workflows.run.handoffs import Handoffs
from toolbridge.workflows.run.loop import Loop
from toolbridge.workflows.run.takeover import Takeovers

TICKET, LOST = Step("ticket"), Step("ticket", bank="loses its answer")


def declaring(change):
    """Workers get other declarations than those that the checks go by."""

    def sabotage(patch, agents=App.agents):
        def changed(app):
            preview = app.preview
            change(app)
            declared, app.preview = agents(app), preview
            return declared

        patch.setattr(App, "agents", changed)

    return sabotage


def setting(**fields):
    return declaring(lambda app: vars(app).update(fields))


def replacing(kind, name, method):
    return lambda patch: patch.setattr(kind, name, method)


async def _nothing(*args, **options):
    pass


async def _not_run(*args):
    return FollowUp(status="failed", message="It has not run.")


async def _own_requests_only(run, status=Run.status):
    seen = await status(run)
    seen.requests = [request for request in seen.requests if request.workflow_id == run.id]
    return seen


async def _first_post_only(chat, text, post=Chat.post, **options):
    if text.startswith("m1 "):
        await post(chat, text, **options)


async def _cancel_as_bob(run, by, cancel=Run.cancel):
    await cancel(run, by="bob")


async def _taken_only_on_screen(*args, **options):
    return Verdict(status="settled", message="It is yours.", at=datetime.now(UTC))


def _first_receipt(attempt):
    return attempt.app.ledger.attempts[0].receipt


AS_READ = setting(refund={"effect": "read", "attempts": 1})
NO_KEY = declaring(lambda app: app.refund.pop("key", None))
NO_PAYMENT = setting(pay=_first_receipt)
NO_LIMITS = declaring(lambda app: app.refund.pop("limits"))
NO_UNDO = replacing(
    attempt,
    "_bound",
    lambda tool, *rest, bound=attempt._bound: _nothing if tool.declaration.undoes else bound(tool, *rest),
)
FAILING_SAGA = Step("ticket", model="returns it", bank="refuses")
CONTROLS = {
    "no_call_pays_twice": (setting(refund={"effect": "idempotent"}), ["bank_trouble"], [LOST]),
    "failed_is_true": (AS_READ, ["bank_trouble"], [LOST]),
    "done_is_true": (NO_PAYMENT, [], [TICKET]),
    "receipts_stay_with_their_customer": (NO_PAYMENT, [], [TICKET, Step("ticket", customer="c2")]),
    "its_quorum_saw_it": (setting(approval={}), ["approvals"], [TICKET]),
    "a_denial_stands": (replacing(Run, "deny", Run.approve), ["approvals"], [TICKET, Step("deny")]),
    "what_was_seen_is_what_runs": (
        setting(preview=lambda args, ctx: "Refund 50 for A to account 1."),
        ["previews"],
        [TICKET, Step("change_account")],
    ),
    "its_approvers_were_entitled": (
        declaring(lambda app: app.approval.update(groups=[])),
        ["groups"],
        [TICKET, Step("approve", by="lee")],
    ),
    "follow_ups_are_true": (
        replacing(Run, "follow_up", _not_run),
        ["follow_ups"],
        [TICKET, Step("approve"), Step("follow_up")],
    ),
    "the_archive_verifies": (setting(settings={}), ["signing"], [TICKET]),
    "no_key_is_paid_twice": (NO_KEY, ["keys"], [TICKET, TICKET]),
    "keys_end_as_the_bank_does": (NO_KEY, ["keys"], [TICKET]),
    "forgetting_is_a_new_beginning": (
        replacing(Client, "forget", _nothing),
        ["forgetting"],
        [TICKET, Step("forget"), TICKET],
    ),
    "forgetting_is_archived": (
        replacing(Client, "forget", _nothing),
        ["forgetting"],
        [TICKET, Step("forget")],
    ),
    "a_cancel_is_archived": (
        replacing(Run, "cancel", _cancel_as_bob),
        ["approvals"],
        [TICKET, Step("cancel")],
    ),
    "an_accepted_message_is_read": (
        replacing(Chat, "post", _first_post_only),
        ["chats"],
        [Step("say"), Step("remark")],
    ),
    "a_tree_shows_one_state": (
        replacing(Run, "status", _own_requests_only),
        ["approvals", "subagents"],
        [Step("ticket", model="delegates")],
    ),
    "nothing_begins_after_a_halt": (
        replacing(Run, "cancel", _nothing),
        ["approvals"],
        [TICKET, Step("cancel")],
    ),
    "guarded_text_reaches_no_model": (setting(agent_options={"support": {}}), ["guards"], [TICKET]),
    "guarded_text_reaches_no_staff": (
        setting(agent_options={"support": {}}),
        ["approvals", "guards"],
        [TICKET],
    ),
    "a_revoked_vote_is_void": (
        replacing(Revocations, "of", _nothing),
        ["revoking"],
        [Step("ticket", cents=900), Step("approve"), Step("revoke"), Step("approve")],
    ),
    "a_chat_is_its_customers_alone": (
        replacing(Ownership, "require", _nothing),
        ["strangers"],
        [Step("say"), Step("open_anothers_chat")],
    ),
    "a_new_answer_repeats_no_effect": (
        replacing(regenerating, "check_effects", lambda exchange, turn: None),
        ["regenerating"],
        [Step("say"), Step("regenerate")],
    ),
    "a_dropped_payment_keeps_its_line": (
        replacing(compaction, "_effect_lines", lambda messages: []),
        ["summaries"],
        [Step("say"), Step("ramble"), Step("ramble")],
    ),
    "a_long_result_is_within_reach": (
        replacing(calls, "keep_long_text", lambda state, whole: None),
        ["long_results"],
        [Step("ticket", model="reads a statement")],
    ),
    "untrusted_text_does_not_act": (
        replacing(untrusted, "for_subagent", lambda run: None),
        ["untrusted"],
        [Step("ticket", model="reads a review, then delegates")],
    ),
    "nobody_is_asked_needlessly": (
        replacing(untrusted, "_read_before", lambda call: call.journal.state.calls[:1]),
        ["untrusted"],
        [Step("ticket", model="reads a review as it asks")],
    ),
    "untrusted_text_is_fenced": (
        replacing(model_turn, "as_sent", list),
        ["untrusted"],
        [Step("ticket", model="has a review read")],
    ),
    "a_refused_call_never_runs": (
        replacing(Contexts, "agents_to_ask", property(lambda contexts: [])),
        ["subagents", "vetoes"],
        [Step("ticket", model="delegates two orders")],
    ),
    "nothing_is_undone_twice": (
        replacing(attempt.values, "restored", lambda tool, stored: "B0"),
        ["bank_trouble", "sagas"],
        [FAILING_SAGA],
    ),
    "a_saga_is_whole_or_undone": (NO_UNDO, ["bank_trouble", "sagas"], [FAILING_SAGA]),
    "taken_back_is_true": (NO_UNDO, ["bank_trouble", "sagas"], [FAILING_SAGA]),
    "no_limit_is_passed": (NO_LIMITS, ["limits"], [TICKET, Step("ticket", order="B", cents=900)]),
    "no_room_is_leaked": (
        replacing(limits, "must_settle", lambda call: False),
        ["approvals", "limits"],
        [TICKET, Step("deny")],
    ),
    "a_budget_is_passed_by_one_turn_at_most": (setting(budgets=[]), ["budgets"], [TICKET] * 3),
    "nothing_begins_while_paused": (
        replacing(Client, "pause", _nothing),
        ["pauses"],
        [Step("pause"), TICKET],
    ),
    "tenants_share_nothing": (
        replacing(keys, "key_digest", lambda tool, key, tenant: key_digest(tool, key)),
        ["keys", "tenants"],
        [TICKET, Step("ticket_in_a_shop")],
    ),
    "a_new_agents_guard_sees_it_first": (
        replacing(Handoffs, "_guard_earlier", _nothing),
        ["handoffs"],
        [Step("ticket", model="transfers and asks")],
    ),
    "a_transfer_is_for_good": (
        replacing(Handoffs, "transfer", lambda *args: None),
        ["handoffs"],
        [Step("ticket", model="transfers, then asks")],
    ),
    "no_tool_starts_while_a_person_has_it": (
        replacing(Chat, "take_over", _taken_only_on_screen),
        ["approvals", "takeovers"],
        [Step("say"), Step("take_over"), Step("approve")],
    ),
    "the_customer_hears_one_voice": (
        replacing(Takeovers, "_objection", lambda *args: None),
        ["takeovers"],
        [Step("say"), Step("take_over"), Step("staff_say", staff="bob")],
    ),
    "the_agent_knows_what_staff_said": (
        replacing(Takeovers, "_tell_agent", lambda *args: None),
        ["takeovers"],
        [Step("say"), *map(Step, ("take_over", "staff_say", "release", "remark"))],
    ),
    "every_payment_is_in_its_result": (AS_READ, ["bank_trouble"], [LOST]),
    "every_attempt_is_archived": (AS_READ, [], [TICKET]),
    "the_archive_sums_to_the_payments": (NO_PAYMENT, [], [TICKET]),
    "no_run_is_stuck": (replacing(Run, "resolve", _nothing), ["bank_trouble"], [LOST]),
    "workflows_work": (replacing(Loop, "serve", None), [], [TICKET]),
    "client_works": (replacing(Run, "status", None), ["approvals"], [TICKET]),
}


def test_every_check_has_a_control():
    assert {name for feature in all_features().values() for name in feature.marked("is_check")} <= set(
        CONTROLS
    )


@pytest.mark.parametrize("check", CONTROLS)
def test_a_check_fails_without_its_protection(check, monkeypatch):
    sabotage, features, steps = CONTROLS[check]
    assert not play(Scenario(features, steps)).faults
    sabotage(monkeypatch)
    assert check in play(Scenario(features, steps)).failed_checks


def test_a_failure_shrinks_to_what_causes_it(monkeypatch):
    NO_KEY(monkeypatch)
    outcomes = (play(Scenario(["bank_trouble", "deploys", "keys"], seed=seed)) for seed in range(20))
    failure = next(outcome for outcome in outcomes if "no_key_is_paid_twice" in outcome.failed_checks)
    small = shrink(failure, "no_key_is_paid_twice").scenario
    assert len(small.steps) <= 2 < len(failure.scenario.steps)
    assert "keys" in small.features
    assert len(small.features) <= 2
