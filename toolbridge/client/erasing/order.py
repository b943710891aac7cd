"""Who is to be erased."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, StrictBool

from toolbridge.records.decisions import Note
from toolbridge.records.people import Name
from toolbridge.records.tenants import Reach
from toolbridge.temporal.search import Sought, has_values


def _names_someone(context: dict[str, Any]) -> dict[str, Any]:
    if not context or any(value in (None, [], {}) or not str(value).strip() for value in context.values()):
        raise ValueError("say whom to erase, with no empty value, such as customer=c-1")
    return context


class Order(BaseModel):
    tenant: str | None
    """Always one, or none: two tenants can give different people the same number."""
    context: Annotated[Sought, AfterValidator(_names_someone)]
    by: Name
    reason: Annotated[Note, AfterValidator(str.strip), Field(min_length=1)]
    audit: StrictBool

    @property
    def reach(self) -> Reach:
        return Reach.of([self.tenant])

    def covers(self, context: Mapping[str, Any]) -> bool:
        return has_values(context, self.context)
