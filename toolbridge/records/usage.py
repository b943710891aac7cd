"""Tokens and what they cost."""

from datetime import date
from decimal import Decimal

from pydantic import Field, computed_field

from .base import Record


class Usage(Record):
    input_tokens: int = 0
    """Input that was neither read from the vendor's cache nor written to it."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    """Reasoning included."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
        )


class Charge(Record):
    """What one request to a model used, priced when it was made."""

    model: str
    day: date
    usage: Usage | None = None
    """`None` if the vendor may have billed the request and reported nothing."""
    cost: Decimal | None = None


class Spend(Record):
    """A sum of charges."""

    turns: int = 0
    usage: Usage = Usage()
    priced: Decimal = Decimal(0)
    """The cost of the turns that have a price."""
    unpriced_turns: int = 0
    lost_attempts: int = 0
    reset: bool | None = None
    """Temporal has reset the run, and the turns that this undid are not counted."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def short(self) -> bool:
        """The vendor may bill more than `priced`."""
        return bool(self.unpriced_turns or self.lost_attempts or self.reset)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost(self) -> Decimal | None:
        return None if self.unpriced_turns else self.priced

    @classmethod
    def of(cls, charge: Charge, *, answered: bool) -> "Spend":
        """A failed attempt with no usage is counted as lost; an answer with none is also unpriced."""
        return cls(
            turns=int(answered),
            usage=charge.usage or Usage(),
            priced=charge.cost or Decimal(0),
            unpriced_turns=int(charge.cost is None and (answered or charge.usage is not None)),
            lost_attempts=int(charge.usage is None),
        )

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            turns=self.turns + other.turns,
            usage=self.usage + other.usage,
            priced=self.priced + other.priced,
            unpriced_turns=self.unpriced_turns + other.unpriced_turns,
            lost_attempts=self.lost_attempts + other.lost_attempts,
            reset=self.reset or other.reset,
        )

    def __sub__(self, other: "Spend") -> "Spend":
        return self + Spend(
            turns=-other.turns,
            usage=Usage(**{kind: -count for kind, count in other.usage}),
            priced=-other.priced,
            unpriced_turns=-other.unpriced_turns,
            lost_attempts=-other.lost_attempts,
        )


def dollars(cost: Decimal | None) -> str:
    return "unpriced" if cost is None else f"${cost.normalize():f}"


def cost_text(spend: Spend) -> str:
    return (
        f"at least {dollars(spend.cost)}" if spend.short and spend.cost is not None else dollars(spend.cost)
    )


class SpendRow(Record):
    agent: str
    model: str
    day: str
    spend: Spend


class SpendSheet(Record):
    """The memo that `toolbridge costs` totals."""

    rows: list[SpendRow] = Field(default_factory=list)
    children: Spend | None = None
    """Apart from the rows, since each child has a sheet of its own."""
    reset: bool | None = None

    @property
    def own(self) -> Spend:
        return sum((row.spend for row in self.rows), Spend(reset=self.reset))

    @property
    def total(self) -> Spend:
        return self.own + (self.children or Spend())
