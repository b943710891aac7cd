"""What a file in `features/` can add. The file's name is the feature's, and nothing else need list it."""

import importlib
import pkgutil
from functools import cache
from pathlib import Path
from typing import ClassVar


class Impossible(Exception):
    """The step cannot be taken now. Raise it before changing anything."""


def step(weight):
    """Marks something that can happen. Its choices come from `world.pick`."""

    def mark(method):
        method.weight = weight
        return method

    return mark


def check(method):
    """Marks a rule. It is an async generator that runs at the end, and yields a sentence for each breach."""
    method.is_check = True
    return method


class Feature:
    chance = 0.4
    """Roughly the share of scenarios that have it. With 1, shrinking keeps it too."""
    needs = ()
    changes = ()
    """Names of what a deploy can turn on or off. `declare` finds those that are on in `app.changes`."""
    on_real_server = True
    scripts: ClassVar = {}
    """By name, a method of `(message, refund call)` that gives the model's turns, each a list of calls."""
    fates: ClassVar = {}
    """By name, an async method of `(attempt)` that stands for the bank."""

    def __init__(self, world):
        self.world, self.ledger = world, world.ledger

    def declare(self, app):
        """Change the declarations and settings of a worker that is about to start."""

    def observe(self):
        """Note what a check will need from `world.statuses`. It is called whenever all is calm."""

    async def wind_down(self):
        """Do what open runs wait for. It is called until they have all ended."""

    @classmethod
    @cache
    def marked(cls, mark):
        return {name: method for name, method in vars(cls).items() if hasattr(method, mark)}


@cache
def all_features():
    found = {}
    for file in pkgutil.iter_modules([str(Path(__file__).with_name("features"))]):
        module = importlib.import_module(f"{__package__}.features.{file.name}")
        [found[file.name]] = [each for each in Feature.__subclasses__() if each.__module__ == module.__name__]
    return found


def with_needs(names):
    """These features, those that they need, and those that every scenario has."""
    features = all_features()
    chosen = {*names, *(name for name, feature in features.items() if feature.chance == 1)}
    while missing := {need for name in chosen for need in features[name].needs} - chosen:
        chosen |= missing
    return sorted(chosen, key=lambda name: (features[name].chance < 1, name))
