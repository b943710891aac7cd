"""Asking a tool's `Approval`, and its `safe_if`, about one call."""

from dataclasses import replace
from typing import Any

from temporalio import activity

from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.user_code import call_hook
from toolbridge.records import limits
from toolbridge.records.base import Arguments
from toolbridge.records.people import Approvers, Escalation
from toolbridge.records.text import clip, describe, well_formed
from toolbridge.tools import values
from toolbridge.tools.approval import Approval
from toolbridge.tools.arguments import InvalidArguments
from toolbridge.tools.context import ToolError
from toolbridge.tools.options import checked_groups, require_count
from toolbridge.tools.saga import share_of
from toolbridge.tools.tool import AnyTool


class Gate:
    def __init__(
        self, tool: AnyTool, args: Arguments, contexts: Contexts, call_id: str, key: str | None
    ) -> None:
        self.approval = tool.declaration.gate or Approval()
        self.when_failed = False
        self.unsafe = False
        """Set by `waived`, if the call follows untrusted text and `safe_if` does not clear it."""
        self._is_own = True
        self._tool, self._args, self._contexts, self._call_id, self._key = tool, args, contexts, call_id, key

    def ask_instead(self, other: Approval[Any]) -> None:
        """The tool's own preview is kept, so that one vote can count for both."""
        self.approval = replace(other, preview=self.approval.preview or other.preview)
        self._is_own = False

    async def waived(self) -> bool:
        """`when` is asked even where it can waive nothing, since it may refuse the call."""
        declared = self._tool.declaration
        if self._contexts.exposed and declared.can_do_harm:
            self.unsafe = await self._answer("safe_if", declared.safe_if) is not True
        if self._is_own and declared.gate is None:
            return not self.unsafe
        # The tool's own gate follows a limit's `over`, and is the one that holds the call for `safe_if`.
        return await self._answer("when", self.approval.when) is False and not (self.unsafe and self._is_own)

    async def _answer(self, name: str, hook: object) -> object:
        try:
            return await self._ask(hook)
        except (InvalidArguments, ToolError):
            raise
        except Exception:
            activity.logger.exception("`%s` failed on call %s, so it waives nothing", name, self._call_id)
            self.when_failed = True
            return None

    async def preview(self) -> str:
        preview = await self._ask(self.approval.preview or describe(self._tool.name, self._args))
        if not isinstance(preview, str) or not preview.strip():
            raise TypeError(f"The preview of {self._tool.name} must return a sentence, not {preview!r}.")
        steps = [await self._step_line(step) for step in self._tool.declaration.steps]
        return well_formed(
            clip(
                "\n".join([preview, *(f"{n}. {line}" for n, line in enumerate(steps, 1))]), limits.NOTE_CHARS
            )
        )

    async def _step_line(self, step: AnyTool) -> str:
        args = values.validate(step, share_of(step, self._args))[0]
        try:
            line = await Gate(step, args, self._contexts, self._call_id, None).preview()
        except KeyError:  # its preview reads `ctx.earlier`, and nothing has run yet
            line = describe(step.name, args)
        return clip(line, limits.NOTE_CHARS // (len(self._tool.declaration.steps) + 1))

    async def quorum(self) -> int:
        quorum: int = await self._ask(self.approval.quorum)
        require_count(f"The quorum of {self._tool.name}", quorum, most=100)
        return quorum

    async def deciders(self) -> Approvers | None:
        """`None` if anyone may decide, and nothing escalates."""
        name, approval = f"The groups of {self._tool.name}", self.approval
        if approval.exclude_starter and self._contexts.scope.started_by is None:
            raise ToolError(
                f"Not run: whoever started this run may not approve {self._tool.name}, and the run does not "
                "say who that was. The application must start it with `by=`."
            )
        deciders = Approvers(
            groups=checked_groups(name, await self._ask(approval.groups)),
            excluded=self._contexts.scope.started_by if approval.exclude_starter else None,
            escalations=[
                Escalation(after=wait, groups=checked_groups(name, approval.escalate[wait]))
                for wait in sorted(approval.escalate)
            ],
        )
        return None if deciders == Approvers() else deciders

    async def _ask(self, option: Any) -> Any:
        if not callable(option):
            return option
        # Each hook gets its own value, so that one which changes it cannot mislead the next.
        value, ctx = values.rebuild(self._tool, self._args), self._contexts.for_call(self._call_id, self._key)
        return await call_hook(option, value, ctx, self._tool.declaration.policy.timeout.total_seconds())
