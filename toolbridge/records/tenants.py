"""Tenants. A tenant's name is the start of each of its workflow IDs, so nothing else has to carry it.

Whatever names a run therefore names its tenant too: a signature, an idempotency key, a request, a record.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from .base import digest

_MARK = "tenant:"
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}"  # Temporal's fairness keys have at most 64 bytes
_IN_ID = re.compile(rf"{_MARK}({_NAME}):")


def checked_tenant(name: object) -> str:
    if not (isinstance(name, str) and re.fullmatch(_NAME, name)):
        raise ValueError(
            f"{name!r} cannot be a tenant's name, which has 1 to 64 ASCII letters, digits or _ . @ - "
            "and begins with a letter or a digit."
        )
    return name


def prefix_of(tenant: str | None) -> str:
    return f"{_MARK}{tenant}:" if tenant else ""


def tag_of(tenant: str) -> str:
    """For names in the store, since some file systems ignore case."""
    return digest(tenant)[:32]


def tenant_of(workflow_id: str) -> str | None:
    found = _IN_ID.match(workflow_id)
    return found[1] if found else None


def own_id(workflow_id: str) -> str:
    """The ID as its tenant gave it."""
    return workflow_id.removeprefix(prefix_of(tenant_of(workflow_id)))


def under(tenant: str | None, id: str) -> str:
    """Another tenant's ID becomes one of this tenant's own, which names no run."""
    return prefix_of(tenant) + id.removeprefix(prefix_of(tenant))


@dataclass(frozen=True)
class Reach:
    """Whose runs a client or a person may see. `None` among the tenants stands for runs that have none."""

    tenants: frozenset[str | None] | None = None
    """`None` means all."""

    @classmethod
    def of(cls, tenants: Iterable[str | None]) -> Self:
        return cls(frozenset(tenants))

    def has(self, tenant: str | None) -> bool:
        return self.tenants is None or tenant in self.tenants

    def has_run(self, workflow_id: str) -> bool:
        return self.has(tenant_of(workflow_id))

    @property
    def named(self) -> list[str]:
        """Its tenants, if it reaches nothing else. Only then can a query be narrowed to them."""
        return [] if self.has(None) else sorted(filter(None, self.tenants or ()))

    @property
    def clause(self) -> str | None:
        """For a visibility query. Some stores ignore case here, so check each row with `has_run` too."""
        either = [f"WorkflowId STARTS_WITH '{prefix_of(name)}'" for name in self.named]
        return f"({' OR '.join(either)})" if either else None


EVERYONE = Reach()
