"""Standing in for the people and the webhooks that a run waits for."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Literal, TypeAlias

from toolbridge.client.client import Client
from toolbridge.client.run import Run
from toolbridge.errors import ToolbridgeError
from toolbridge.records.callbacks import Wait
from toolbridge.records.decisions import Request
from toolbridge.records.runs import Result
from toolbridge.tools.context import ToolError


@dataclass(frozen=True)
class Denial:
    reason: str | None


Word: TypeAlias = Literal["approve", "deny", "cancel", "hold"]
Choice: TypeAlias = Word | Mapping[str, Any] | Denial
"""A mapping is an edit: the arguments to approve in place of the model's."""
Decide: TypeAlias = Word | Mapping[str, Choice] | Callable[[Request], Choice]
"""One choice for all requests, one for each tool, or a function of the request."""

_WORDS = "'approve' or 'deny', 'cancel', 'hold' in a chat, or the arguments of an edit"


class InDoubt(ToolbridgeError):
    pass


def choice_for(request: Request, decide: Decide) -> Choice:
    if isinstance(decide, Mapping):
        if request.tool not in decide:
            raise ToolbridgeError(f"{request.tool} needs approval, and `decide` does not name it.")
        return decide[request.tool]
    return decide(request) if callable(decide) else decide


class Reviewer:
    """Decides each request of a run. It can be interrupted, and goes on where it was."""

    def __init__(
        self,
        client: Client,
        run: Run,
        decide: Decide,
        results: Mapping[str, object] | None,
        held: "asyncio.Queue[Request] | None" = None,
    ) -> None:
        """Requests can be left open only if there is a `held` to put them in."""
        self._client, self._run, self._position = client, run, 0
        self._choices, self._results, self._held = decide, results or {}, held
        if not callable(decide):
            for choice in decide.values() if isinstance(decide, Mapping) else [decide]:
                self._require_known(choice)

    async def attend(self) -> Result:
        await self.follow(until_answered=True)
        return await self._run.result()

    async def follow(self, *, until_answered: bool = False) -> None:
        async for event in self._run.events(self._position):
            if event.seq is not None:
                self._position = event.seq + 1
            if event.kind == "request":
                await self._decide(event.request)
            elif event.kind == "pending":
                await self._complete(event.wait)
            elif event.kind == "answer" and until_answered:
                return

    def _require_known(self, choice: object) -> None:
        words = ["approve", "deny", "cancel", *(["hold"] if self._held else [])]
        if not (isinstance(choice, Mapping | Denial) or choice in words):
            raise ValueError(f"decide must give {_WORDS}, not {choice!r}.")

    async def _complete(self, wait: Wait) -> None:
        if wait.tool not in self._results:
            raise ToolbridgeError(
                f"{wait.tool} waits for a callback. Pass complete={{{wait.tool!r}: RESULT}}."
            )
        run, result = self._client.run(wait.workflow_id), self._results[wait.tool]
        if isinstance(result, ToolError):
            await run.complete(wait.call_id, error=str(result), attempt=wait.attempt)
        else:
            await run.complete(wait.call_id, result=result, attempt=wait.attempt)

    async def _decide(self, request: Request) -> None:
        if request.kind == "in_doubt":
            raise InDoubt(f"The call to {request.tool} is in doubt. {request.doubt}")
        self._require_known(choice := choice_for(request, self._choices) if not request.edit else "approve")
        run, groups = self._client.run(request.workflow_id), request.groups
        voted = {*request.votes, *([request.edit.by] if request.edit and not request.superseded else [])}
        people = (f"reviewer-{number}" for number in count(1))
        names = (name for name in people if name not in voted and not request.why_not(name, groups))
        if isinstance(choice, Mapping) and (args := {**request.args, **choice}) != request.args:
            edit = await run.preview(request.id, args=args)
            await run.approve(
                request.id, by=next(names), groups=[*(groups or ()), *(edit.groups or ())], args=args
            )
        elif isinstance(choice, Denial) or choice == "deny":
            reason = choice.reason if isinstance(choice, Denial) else "Denied by the test."
            await run.deny(request.id, by=next(names), groups=groups, reason=reason)
        elif choice == "cancel":
            await self._run.cancel(by=next(names))
        elif choice == "hold" and self._held:
            self._held.put_nowait(request)
        else:
            for name in islice(names, request.quorum - len(voted)):
                await run.approve(request.id, by=name, groups=groups)
