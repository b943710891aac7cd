"""From a seed to a scenario, from a scenario to its outcome, and from a failure to its fewest steps."""

import logging
import random
import warnings
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from toolbridge.activities.model.turn import briefing_of
from toolbridge.tools.parameters import TypedParameters

from .feature import all_features, with_needs
from .scenario import Scenario, Step
from .stand_in import STORE, StandIn
from .stand_in.clock import virtual_loop
from .world import World

_PARAMETERS = {}


def scenario_of(seed, *, having=(), for_real_server=False):
    rng = random.Random(f"features {seed}")
    optional = {name: feature for name, feature in all_features().items() if feature.chance < 1}
    density = rng.choice((1, 1.6))
    chosen = with_needs(
        [*having, *(n for n, each in optional.items() if rng.random() < density * each.chance)]
    )
    usable = [name for name in optional if optional[name].on_real_server or not for_real_server]
    return Scenario([name for name in chosen if name in usable], seed=seed)


def play(scenario, *, calm=False):
    async def on_stand_in():
        async with StandIn().running() as server:
            return await World(server, scenario, {"store": STORE}, calm=calm).play()

    briefing_of.cache_clear()  # through its agents, it would keep hundreds of earlier scenarios in memory
    with (
        _quiet(),
        mock.patch("toolbridge.tools.tool.TypedParameters", _parameters_of),
        virtual_loop(scenario.seed) as loop,
    ):
        return loop.run_until_complete(on_stand_in())


def _parameters_of(target):
    """Every deploy declares the same few tools, and making their schemas took a tenth of a scenario."""
    if (signature := (target.doc, repr(target.open_parameters()))) not in _PARAMETERS:
        _PARAMETERS[signature] = TypedParameters(target)
    return _PARAMETERS[signature]


@contextmanager
def _quiet():
    """Workers die in the middle of their work, and leave coroutines that never ran."""
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            yield
    finally:
        logging.disable(logging.NOTSET)


def shrink(outcome, check):
    """Leave out whatever the check fails without."""
    size = None
    while size != (size := len(repr(outcome.scenario))):
        place = 0
        while place < len(simpler := list(_simpler(outcome.scenario))):
            if check in (tried := play(simpler[place])).failed_checks:
                outcome = tried
            else:
                place += 1
    return outcome


def _simpler(scenario):
    steps, features = scenario.steps, scenario.features
    for place in reversed(range(len(steps) if len(steps) > 1 else 0)):
        yield replace(scenario, steps=steps[:place] + steps[place + 1 :])
    for name in features:
        yield replace(scenario, features=[other for other in features if other != name])
    for place, step in enumerate(steps):
        for name in step.choices:
            plainer = Step(step.name, **{other: v for other, v in step.choices.items() if other != name})
            yield replace(scenario, steps=[*steps[:place], plainer, *steps[place + 1 :]])
