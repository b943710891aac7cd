"""What erasing a customer removes, and what it has to leave."""

from pydantic import Field

from .base import Record

ERASED = "(erased)"


class Kept(Record):
    what: str
    """A run's ID, or a name in the store."""
    why: str


class Erasure(Record):
    dry_run: bool = False
    """Nothing was changed, and the rest says what would go."""
    runs: list[str] = Field(default_factory=list)
    cancelled: list[str] = Field(default_factory=list)
    """The runs that were open."""
    files: int = 0
    shared_files: int = 0
    """Someone else sent the same bytes, so only this customer's link to them goes."""
    keys: int = 0
    """They stay held, without their arguments and results."""
    records: int = 0
    """Archived calls that are stripped."""
    kept: list[Kept] = Field(default_factory=list)
