"""Who is asking. The reviewers file is read for each request, so a revocation holds at once."""

import ipaddress
import secrets
from typing import Annotated

from cachetools import TTLCache
from fastapi import Depends, HTTPException, Request, Response
from pydantic import ValidationError

from toolbridge.reviewers.accounts import Entry, Person, Reviewers, named, new_entry, token_digest
from toolbridge.reviewers.settings import ConsoleSettings


class Access:
    def __init__(self, settings: ConsoleSettings, dev_reviewer: str | None) -> None:
        self._settings = settings
        self.reviewers = Reviewers(settings.reviewers)
        self.reviewers.read()  # a faulty file stops the start
        self._dev: Entry | None = None
        self.dev_token: str | None = None
        if dev_reviewer:
            self._dev, self.dev_token = new_entry(dev_reviewer, "reviewer", all_tenants=True)
        self._lifetime = int(settings.session_hours * 3600)
        # Browsers send a cookie to every port of a host, so it holds a session's key and not the token.
        self._sessions: TTLCache[str, str] = TTLCache(maxsize=10_000, ttl=self._lifetime)

    def identify(self, request: Request) -> Person | None:
        if names := self._from_proxy(request):
            headers = self._settings.proxy_groups_header, self._settings.proxy_tenants_header
            return self._vouched_for(names, *(request.headers.getlist(header or "") for header in headers))
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._holder(token_digest(token))
        return self._holder(self._sessions.get(_session_key(request)))

    def has_session(self, request: Request) -> bool:
        return _session_key(request) in self._sessions

    def is_dev_token(self, token: str) -> bool:
        return self._dev is not None and self._dev.token_sha256 == token_digest(token)

    def sign_in(self, request: Request, response: Response, token: str) -> bool:
        if (holder := self._holder(token_digest(token))) is None or holder.role == "webhook":
            return False
        self._sessions.pop(_session_key(request), None)
        key = secrets.token_urlsafe(32)
        self._sessions[key] = token_digest(token)
        secure = request.headers.get("origin", "").startswith("https:")  # TLS ends at a proxy
        response.set_cookie(_cookie(request), key, self._lifetime, httponly=True, secure=secure)
        return True

    def sign_out(self, request: Request, response: Response) -> None:
        self._sessions.pop(_session_key(request), None)
        response.delete_cookie(_cookie(request))

    def _holder(self, digest: str | None) -> Entry | None:
        listed = self.reviewers.read() if digest else []
        entries = [*listed, self._dev_with_groups(listed)]
        return next((entry for entry in entries if entry and entry.token_sha256 == digest), None)

    def _dev_with_groups(self, entries: list[Entry]) -> Entry | None:
        """The developer's own token has the groups that the file gives their name."""
        known = self._dev and named(entries, self._dev.name)
        return self._dev.model_copy(update={"groups": known.groups}) if self._dev and known else self._dev

    def _from_proxy(self, request: Request) -> list[str]:
        if not (self._settings.proxy_header and request.client):
            return []
        peer = ipaddress.ip_address(request.client.host)
        trusted = any(peer in network for network in self._settings.proxy)
        return request.headers.getlist(self._settings.proxy_header) if trusted else []

    def _vouched_for(
        self, names: list[str], group_lists: list[str], tenant_lists: list[str]
    ) -> Person | None:
        # Two of any mean that the proxy added its header to one that the browser sent.
        if len(names) > 1 or "," in names[0] or len(group_lists) > 1 or len(tenant_lists) > 1:
            return None
        try:
            name, listed = (header.encode("latin-1").decode() for header in (names[0], "".join(group_lists)))
            role = "viewer" if self.reviewers.revocation_of(name) else self._settings.proxy_role
            known = named(self.reviewers.read(), name) or Person(name=name, role=role)
            groups = [*known.groups, *filter(str.strip, listed.split(","))]
            tenants = [*known.tenants, *"".join(tenant_lists).replace(",", " ").split()]
            return Person(
                name=known.name,
                role=known.role,
                groups=groups,
                tenants=tenants,
                all_tenants=known.all_tenants,
            )
        except (UnicodeDecodeError, ValidationError):
            return None


def _cookie(request: Request) -> str:
    """Named for the port, so that two consoles on one machine do not sign each other out."""
    return f"toolbridge_session_{request.url.port or 0}"


def _session_key(request: Request) -> str:
    return request.cookies.get(_cookie(request), "")


async def _reviewer(request: Request) -> Person:
    person: Person = request.state.person
    if not person.may_decide:
        raise HTTPException(403, f"{person.name} is a viewer, and only a reviewer can do this.")
    return person


async def _completer(request: Request) -> Person:
    person: Person = request.state.person
    return person if person.role == "webhook" else await _reviewer(request)


Reviewer = Annotated[Person, Depends(_reviewer)]
Completer = Annotated[Person, Depends(_completer)]
