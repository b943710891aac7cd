"""The file of people who may sign in. It holds a digest of each token, never the token."""

import hashlib
import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from filelock import FileLock
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from toolbridge.errors import ToolbridgeError
from toolbridge.records.base import explain
from toolbridge.records.callbacks import Wait
from toolbridge.records.decisions import Request
from toolbridge.records.objections import second_vote
from toolbridge.records.people import Groups, Name, Revocation, legible, person
from toolbridge.records.tenants import EVERYONE, Reach, checked_tenant

Role = Literal["viewer", "reviewer", "webhook"]
M = TypeVar("M", bound=BaseModel)


def _address(email: str) -> str:
    if not re.fullmatch(r"[^@\s,<>]+@[^@\s,<>]+", email):
        raise ValueError("give one address, such as name@example.com")
    return email


class Person(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Annotated[Name, AfterValidator(legible)]
    role: Role
    groups: Groups = []
    tenants: list[Annotated[str, AfterValidator(checked_tenant)]] = []
    all_tenants: bool = False

    @property
    def reach(self) -> Reach:
        """With no tenants, they reach only the runs that have none."""
        return EVERYONE if self.all_tenants else Reach.of(self.tenants or [None])

    @property
    def may_decide(self) -> bool:
        return self.role == "reviewer"

    def why_not(self, request: Request | Wait) -> str | None:
        """What to tell them, if they may not decide it."""
        return request.why_not(self.name, self.groups) if self.may_decide else "Only a reviewer can decide."

    def has_voted(self, request: Request) -> bool:
        return second_vote(self.name, request.votes) is not None


class Entry(Person):
    token_sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    added_at: datetime
    email: Annotated[Name, AfterValidator(legible), AfterValidator(_address)] | None = None

    @property
    def address(self) -> str:
        """What Slack knows them by. A name that is an email address will do."""
        return (self.email or self.name).lower()


class _Contents(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: Literal[1]
    reviewers: list[Entry]
    revoked: dict[str, Revocation] = {}
    """By name, as `person` spells it."""

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        people: dict[str, Entry] = {}
        tokens: dict[str, Entry] = {}
        addresses: dict[str, Entry] = {}
        for entry in self.reviewers:
            if (first := people.setdefault(person(entry.name), entry)) is not entry:
                raise ValueError(f"{first.name!r} and {entry.name!r} are the same person")
            if (first := tokens.setdefault(entry.token_sha256, entry)) is not entry:
                raise ValueError(f"{first.name!r} and {entry.name!r} have the same token")
            if (first := addresses.setdefault(entry.address, entry)) is not entry:
                raise ValueError(f"{first.name!r} and {entry.name!r} have the same email address")
        return self


def token_digest(token: str) -> str:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.strip().encode()).hexdigest()


def new_entry(name: str, role: Role, **details: object) -> tuple[Entry, str]:
    """A person and their token."""
    token = f"tb_{secrets.token_urlsafe(32)}"
    now = datetime.now(UTC).replace(microsecond=0)
    return _checked(
        Entry, name=name, role=role, token_sha256=token_digest(token), added_at=now, **details
    ), token


def _checked(kind: type[M], **fields: object) -> M:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise ToolbridgeError(f"{explain(error)}.") from None


def named(entries: list[Entry], name: str) -> Entry | None:
    return next((entry for entry in entries if person(entry.name) == person(name)), None)


def _existing(entries: list[Entry], name: str) -> Entry:
    if (entry := named(entries, name)) is None:
        raise ToolbridgeError(f"Nobody is called {name!r}. `toolbridge reviewers list` shows who is.")
    return entry


class Reviewers:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[Entry]:
        return self._contents().reviewers

    def revoked(self) -> dict[str, Revocation]:
        """Everyone who has ever been revoked, with those who were added again."""
        return self._contents().revoked

    def revocation_of(self, name: str) -> Revocation | None:
        return self.revoked().get(person(name))

    def _contents(self) -> _Contents:
        try:
            return _Contents.model_validate_json(self.path.read_text("utf-8-sig"))
        except FileNotFoundError:
            return _Contents(version=1, reviewers=[])
        except OSError as error:
            raise ToolbridgeError(f"{self.path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise ToolbridgeError(f"{self.path} is not UTF-8 text. Save it as UTF-8.") from None
        except ValidationError as error:
            raise ToolbridgeError(
                f"{self.path} is not a reviewers file that this version can read: {explain(error)}. "
                "Mend it, or delete it and add people again with `toolbridge reviewers add`."
            ) from None

    def add(
        self, name: str, role: Role, groups: Sequence[str] = (), email: str | None = None, **reach: object
    ) -> tuple[Entry, str]:
        entry, token = new_entry(name, role, groups=groups, email=email, **reach)
        with self._changing() as contents:
            if existing := named(contents.reviewers, name):
                raise ToolbridgeError(
                    f"{existing.name!r} is already there. For a new token or role, revoke them first."
                )
            contents.reviewers.append(entry)
            if revocation := contents.revoked.get(person(name)):
                revocation.restored_at = datetime.now(UTC)
        return entry, token

    def revoke(self, name: str) -> Entry:
        with self._changing() as contents:
            contents.reviewers.remove(entry := _existing(contents.reviewers, name))
            contents.revoked[person(name)] = Revocation(at=datetime.now(UTC))
        return entry

    def change(self, name: str, **details: object) -> Entry:
        with self._changing() as contents:
            before = _existing(entries := contents.reviewers, name)
            entries[entries.index(before)] = entry = _checked(Entry, **dict(before) | details)
        return entry

    @contextmanager
    def _changing(self) -> Iterator[_Contents]:
        """The file is replaced whole, so the console reads it without the lock."""
        path = self.path.resolve()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                yield (changed := self._contents())
                contents = _checked(_Contents, **dict(changed))
                descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.")  # mode 600
                with open(descriptor, "w", encoding="utf-8") as file:
                    print(contents.model_dump_json(indent=2), file=file)
                    file.flush()
                    os.fsync(descriptor)  # a revocation must survive a power cut
                os.replace(draft, path)
        except OSError as error:
            raise ToolbridgeError(f"{self.path} cannot be written: {error.strerror}.") from None
