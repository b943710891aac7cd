"""The stand-in is worth trusting only if a scenario ends on it as it does on a real server."""

import asyncio
import itertools
from dataclasses import replace

import pytest

from tests.simulation.playing import play, scenario_of
from tests.simulation.real_server import RealServer
from tests.simulation.scenario import Step
from tests.simulation.world import World

_LONGEST_SECONDS = 30
_SAMPLE = ["approvals", "bank_trouble", "callbacks", "chats", "deploys", "keys", "operators", "subagents"]


def _comparable(feature):
    """The first scenario that uses the feature, pays, is short, and ends alike in any order of moves."""
    for seed in itertools.count(100 * _SAMPLE.index(feature)):
        outcome = play(scenario_of(seed, having=[feature], for_real_server=True), calm=True)
        scenario = outcome.scenario
        if outcome.seconds > _LONGEST_SECONDS or not outcome.ending["paid"]:
            continue
        without = replace(scenario, features=[name for name in scenario.features if name != feature])
        others = (_shuffled(scenario, shuffle) for shuffle in range(1, 7))
        if play(without).story != outcome.story and all(play(o).ending == outcome.ending for o in others):
            return outcome
    return None


def _shuffled(scenario, shuffle):
    steps = [Step(step.name, **step.choices, shuffle=shuffle) for step in scenario.steps]
    return replace(scenario, steps=steps)


@pytest.fixture(params=_SAMPLE)
def expected(request):
    return _comparable(request.param)


@pytest.mark.slow
@pytest.mark.own_server
async def test_a_scenario_ends_the_same_on_a_real_server(expected, store, client):
    async with asyncio.timeout(200), RealServer(client).running() as server:
        outcome = await World(server, expected.scenario, settings={}).play()
    assert (outcome.ending, outcome.faults) == (expected.ending, []), f"{outcome}\n\n{expected}"
