"""What a seed stands for: some features, and steps in an order. A failure prints one that can be pasted."""

from dataclasses import dataclass, field


class Step:
    """A feature's step by name, with each choice that is not the first on offer.

    With `moves`, the server makes only that many moves before the next step, so the two overlap.
    With `held`, no workflow task runs before the next step, so the two reach a run in one task.
    `shuffle` seeds the order of the moves.
    """

    def __init__(self, name, /, **choices):
        self.name, self.choices = name, choices

    def __repr__(self):
        choices = (f"{name}={value!r}" for name, value in self.choices.items())
        return f"Step({', '.join([repr(self.name), *choices])})"


@dataclass(frozen=True)
class Scenario:
    features: list[str]
    steps: list[Step] = field(default_factory=list)
    seed: int = 0
    """It fixes IDs and, if there are no steps, chooses them."""


@dataclass(frozen=True)
class Fault:
    check: str
    text: str


@dataclass(frozen=True)
class Outcome:
    scenario: Scenario
    """With the steps that were taken."""
    story: list[str]
    faults: list[Fault]
    ending: dict
    """What was paid and what models were told, with no IDs or times."""
    seconds: float

    @property
    def failed_checks(self):
        return {fault.check for fault in self.faults}

    def __str__(self):
        faults = (f"{fault.check}: {fault.text}" for fault in self.faults)
        return "\n".join([*faults, *(f"    {line}" for line in self.story), repr(self.scenario)])
