"""A slice of what `make simulate` runs, and the scenarios in which it has found faults."""

import pytest

from tests.simulation.playing import play, scenario_of
from tests.simulation.scenario import Scenario, Step

FOUND = {
    "room of a run that was reset to its start and terminated": Scenario(
        ["callbacks", "limits", "operators"],
        [Step("ticket"), Step("reset", held=True, tasks_back=10), Step("terminate")],
    ),
    "an edit that would part a step from its saga": Scenario(
        ["approvals", "sagas"], [Step("ticket", model="returns it"), Step("edit", order="B")]
    ),
    "room that a terminated run had reserved": Scenario(
        ["approvals", "limits", "operators"], [Step("ticket"), Step("terminate")]
    ),
    "a reset and a termination with no task between": Scenario(
        ["bank_trouble", "deploys", "operators"],
        [
            Step("ticket", bank="answers slowly"),
            *map(Step, ("stop_worker", "bank_answers", "reset", "terminate")),
        ],
    ),
    "room of a run that was reset to before its attempt and terminated": Scenario(
        ["bank_trouble", "deploys", "keys", "limits", "operators"],
        [
            Step("ticket", bank="loses its answer"),
            Step("stop_worker"),
            Step("reset", tasks_back=4),
            Step("terminate"),
        ],
        seed=1964,
    ),
    "a call that is refused after a transfer": Scenario(
        ["chats", "handoffs", "vetoes"], [Step("say", model="transfers, then asks", order="B")]
    ),
    "a sub-agent that a reset has cut off from its call": Scenario(
        ["deploys", "operators", "revoking", "subagents", "takeovers"],
        [
            Step("say", model="delegates two orders"),
            Step("reset", tasks_back=8),
            Step("deploy", change="a gated clerk"),
        ],
        seed=4477,
    ),
    "a sub-agent that a reset brings back after its result was read": Scenario(
        ["idempotent", "keys", "operators", "revoking", "subagents", "tenants"],
        [
            Step("ticket_in_a_shop", model="delegates two orders"),
            Step("reset"),
            *(Step(name, run="tenant:north:ticket-1.clerk-708e1f22a92f") for name in ("terminate", "reset")),
        ],
        seed=17469,
    ),
    "a key that another run takes while a reset rewinds its holder": Scenario(
        ["callbacks", "keys", "operators"],
        [
            Step("ticket", shuffle=1, model="adds another order"),
            Step("ticket", held=True),
            Step("reset", tasks_back=6),
        ],
        seed=27731,
    ),
    "a rewound call that is halted, and whose key another customer has used since": Scenario(
        ["in_order", "keys", "operators", "previews", "reconcile", "subagents"],
        [
            Step("ticket", customer="c2", model="delegates and asks", cents=900),
            Step("reset", tasks_back=10),
            Step("approve"),
            Step("ticket", cents=900),
        ],
        seed=30106,
    ),
    "undoing a call that its own key answered after a reset": Scenario(
        ["keys", "operators", "sagas"],
        [Step("ticket", model="only books"), Step("reset", tasks_back=9), Step("undo")],
        seed=45667,
    ),
    "the webhook of an edit that a reset has undone": Scenario(
        ["callbacks", "keys", "operators", "previews", "strangers"],
        [Step("say", model="asks again", order="B"), Step("edit"), Step("reset", tasks_back=9)],
        seed=48333,
    ),
    "undoing a step whose key a late result committed": Scenario(
        ["deploys", "keys", "operators", "sagas"],
        [
            Step("step_has_trouble", trouble="answers slowly"),
            Step("ticket", model="returns it"),
            Step("reset", tasks_back=5),
            *map(Step, ("stop_worker", "step_answers")),
            Step("reset", tasks_back=3),
        ],
        seed=48396,
    ),
    "forgetting from an old page, when a reset has made the same call pay again": Scenario(
        ["forgetting", "idempotent", "operators", "tenants"],
        [Step("ticket_in_a_shop"), Step("forget"), Step("reset", tasks_back=7), Step("forget_again")],
        seed=83741,
    ),
    "forgetting with no worker": Scenario(
        ["chats", "deploys", "forgetting"],
        [Step("say"), Step("stop_worker"), Step("forget"), Step("forget_again")],
    ),
    "an idempotent payment again after a reset": Scenario(
        ["bank_trouble", "chats", "idempotent", "keys", "operators"],
        [Step("say", bank="answers slowly"), Step("reset")],
    ),
    "continuing as new after a completion": Scenario(
        ["approvals", "callbacks", "long_histories"], [Step("ticket", model="adds another order")]
    ),
}


@pytest.mark.parametrize("seed", range(1, 11))
def test_a_seeded_scenario_breaks_no_rule(seed):
    outcome = play(scenario_of(seed))
    assert not outcome.faults, outcome


@pytest.mark.parametrize("name", FOUND)
def test_a_fault_that_it_found_stays_mended(name):
    outcome = play(FOUND[name])
    assert len(outcome.scenario.steps) == len(FOUND[name].steps), "A step could not be taken."
    assert not outcome.faults, outcome


@pytest.mark.parametrize("tasks_back", range(1, 11))
def test_a_payment_counts_once_in_the_archive_after_a_reset_to_any_task(tasks_back):
    outcome = play(Scenario(["keys", "operators"], [Step("ticket"), Step("reset", tasks_back=tasks_back)]))
    assert not outcome.faults, outcome


def test_an_edit_that_a_reset_sends_again_takes_over_its_own_payment_in_flight():
    steps = [Step("ticket", bank="answers slowly", order="B"), Step("edit"), Step("reset", tasks_back=10)]
    features = ["bank_trouble", "keys", "limits", "long_histories", "operators", "revoking"]
    outcome = play(Scenario(features, steps, seed=25333))
    assert outcome.ending == {"paid": [("m1", "A", 20)], "told": [("m1", "refund", False)]}, outcome


def test_a_seed_and_its_printed_steps_each_repeat_a_scenario():
    first = play(scenario_of(1, having=["approvals", "subagents", "crashes"]))
    assert len(first.scenario.steps) > 1
    assert play(scenario_of(1, having=["approvals", "subagents", "crashes"])).story == first.story
    assert play(eval(repr(first.scenario))).story == first.story


@pytest.mark.parametrize("tasks_back", range(1, 12))
def test_a_reset_does_not_bring_back_room_that_was_given_up(tasks_back):
    steps = [Step("ticket"), Step("deny"), Step("reset", tasks_back=tasks_back)]
    outcome = play(Scenario(["approvals", "limits", "operators"], steps))
    assert not outcome.faults, outcome
