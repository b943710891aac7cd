"""The model's turn."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from toolbridge.activities.runtime.contexts import Contexts
from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.hooks import AnswerGuard, HookFailed, words_of
from toolbridge.activities.runtime.registry import Registry
from toolbridge.activities.runtime.user_code import message_of
from toolbridge.agent import Agent
from toolbridge.errors import ToolbridgeError
from toolbridge.pricing.cost import Prices
from toolbridge.providers.base import Brief, Completion, ModelError, Prompt
from toolbridge.providers.model import Model
from toolbridge.providers.scripted import ScriptedModel
from toolbridge.records import limits, names
from toolbridge.records.base import digest
from toolbridge.records.messages import AssistantMessage, Message, latest_prompt
from toolbridge.records.parts import only
from toolbridge.records.tasks import AgentSettings
from toolbridge.records.text import clip, cut, well_formed
from toolbridge.records.turns import Briefing, LiveText, OfferedTool, Turn, TurnFailure, TurnTask
from toolbridge.records.untrusted import as_sent
from toolbridge.records.usage import Charge, Usage
from toolbridge.tools.guard import Blocked
from toolbridge.tools.tool import AnyTool

from .attachments import with_media
from .budgets import Budgets, NoRoom
from .clients import ModelClients, Throttle
from .planning import plan_turn
from .prepare import Preparer
from .summary import fault_in, summary_prompt
from .transcript_cache import TranscriptCache

_LIVE_CHARS = 50_000
_MOST_CHARS, _MOST_BYTES = 100_000, 200_000  # of instructions, and of tools


class _Answer(NamedTuple):
    completion: Completion
    charge: Charge
    latency: timedelta
    unseen: dict[str, str]

    def as_turn(self, text: str) -> Turn:
        message = AssistantMessage(text=text)
        return Turn(message=message, stop=self.completion.stop, charge=self.charge, latency=self.latency)


class ModelActivities:
    def __init__(self, registry: Registry) -> None:
        """Refuses, before any run, what would fail in the middle of one."""
        self._registry = registry
        self._transcripts = TranscriptCache(registry.settings.transcript_cache_mb * 2**20)
        try:
            self._prices = Prices.load(registry.settings.prices)
        except ValueError as error:
            raise ToolbridgeError(str(error)) from None
        declared = [(agent, model) for agent in registry.agents.values() for model in agent.models]
        if faults := [fault for pair in declared for fault in self._faults(*pair)]:
            # Agents often share a model, and one line says what to mend for them all.
            distinct = {fault.partition(", ")[2]: fault for fault in reversed(faults)}
            raise ToolbridgeError("\n".join(reversed(distinct.values())))
        self._throttle = Throttle()
        self._clients = ModelClients(model for _, model in declared)
        self.preparer = Preparer(registry, self._faults)

    def _faults(self, agent: Agent, model: Model) -> list[str]:
        found = model.objections(agent.brief(), agent.tool_choice)
        if variable := model.missing_key():
            found.append(f"{variable} is not set. Set it in the environment or in .env.")
        capped = (
            "max_cost"
            if self._registry.counts_toward_max_cost(agent)
            else self._registry.is_under_budget(agent) and "a budget"
        )
        if capped and not (isinstance(model, ScriptedModel) or self._prices.covers(_seller(model), model.id)):
            row = f"{_seller(model)}:{model.id}"
            found.append(f"{capped} needs a price, and it has none. Add {row!r} to prices.json.")
        return [f"Agent {agent.name!r}, model {model.vendor}:{model.id}: {fault}" for fault in found]

    async def close(self) -> None:
        await self._clients.close()

    @activity.defn(name=names.SETTINGS)
    async def settings(self, name: str) -> AgentSettings:
        if agent := self._registry.agents.get(name):
            return self._registry.settings_of(agent)
        raise ApplicationError(
            self._registry.unknown(name), non_retryable=True, category=ApplicationErrorCategory.BENIGN
        )

    @activity.defn(name=names.MODEL)
    async def turn(self, task: TurnTask) -> Turn:
        agent = self._registry.agents.get(task.scope.agent)
        if agent is None:  # in the middle of a deploy, the next worker may have it
            missing = TurnFailure(kind="transient", agent_missing=True)
            raise _failure(self._registry.unknown(task.scope.agent), missing)
        pieces: list[str] = []

        def written() -> LiveText | None:
            return LiveText(step=task.step, text="".join(pieces)[:_LIVE_CHARS]) if pieces else None

        aside = task.summary or task.probe is not None
        live = self._registry.settings.live_text and not (agent.guard.answer or aside)
        with heartbeats(written if live else None, hurried=live and not task.batch):
            try:
                transcript = await self._transcripts.transcript_for(task)
                turn = await self._turn(agent, task, transcript.messages, pieces.append)
            except (RPCError, WorkflowQueryFailedError, TimeoutError) as error:
                why = f"The transcript or a budget could not be read: {error}"
                raise _failure(why, TurnFailure(kind="transient")) from None
            except NoRoom as lack:
                wait = timedelta(seconds=0.25) if lack.for_now else None
                raise _failure(str(lack), TurnFailure(kind="budget", retry_after=wait)) from None
            except HookFailed as error:
                raise _failure(str(error), TurnFailure(kind="final", hook_failed=True)) from None
        for plan in turn.plans:
            plan.policy = plan.policy and self._registry.routed(plan.policy)
        self._transcripts.keep(transcript if aside else transcript.plus([turn.message]))
        return turn

    async def _turn(
        self, agent: Agent, task: TurnTask, messages: Sequence[Message], on_text: Callable[[str], None]
    ) -> Turn:
        contexts = Contexts.of(self._registry, task.scope, latest_prompt(messages))
        ctx, preparer, choices = contexts.for_run(), self.preparer, task.choices
        models = await preparer.models(agent, choices, ctx, task.scope.first_run_id)
        model, guard = models[min(task.model, len(models) - 1)], AnswerGuard(agent, ctx)
        budgets = Budgets(self._registry.budgets_for(task.scope), ctx, self._registry.settings)
        if task.summary:
            return await self._summary(
                model, summary_prompt(task.summary, messages, task.step), guard, budgets
            )
        tools = [tool for tool in await preparer.tools(agent, choices, ctx) if _fits_run(tool, task)]
        tool_choice = _tool_choice(agent, task, tools)
        instructions = await preparer.instructions(agent, choices, ctx)
        if task.has_long_texts:
            with_reader = [*tools, self._registry.reading_tool]
            # One more tool can be one more than the vendor allows.
            tools = tools if model.objections(agent.brief(instructions, with_reader), "auto") else with_reader
        brief = agent.brief(instructions, tools)
        sent = as_sent(messages if task.probe is None else only(messages, task.probe))
        after_hook = callable(agent.instructions) and bool(choices and choices.instructions)
        briefing = briefing_of(agent, brief, after_hook=after_hook)
        changed = briefing if briefing.digest != task.known_briefing else None
        answer = await self._ask(
            model,
            Prompt(sent, brief, tool_choice, task.own_step or task.step),
            on_text,
            guard,
            budgets,
            changed,
        )
        if task.probe is not None:
            return answer.as_turn("")
        completion, charge, latency, _ = answer
        try:
            turn = await plan_turn(
                agent, tools, task, contexts, await guard.passed(completion), charge, latency
            )
        except Blocked as blocked:
            message = AssistantMessage(text=words_of(blocked))
            turn = Turn(message=message, stop="blocked", charge=charge, latency=latency)
        except HookFailed as error:
            raise _failure(str(error), TurnFailure(kind="final", hook_failed=True, charge=charge)) from None
        turn.unseen = answer.unseen or None
        if changed:  # beside a very large turn, it waits for the next
            fits = len(turn.to_json()) + len(briefing.to_json()) <= limits.PLANNED_TURN_BYTES
            turn.briefing = briefing if fits else None
        return turn

    async def _summary(self, model: Model, prompt: Prompt, guard: AnswerGuard, budgets: Budgets) -> Turn:
        answer = await self._ask(model, prompt, lambda _: None, guard, budgets)
        if fault := fault_in(answer.completion, prompt):
            raise _failure(fault, TurnFailure(kind="final", charge=answer.charge))
        return answer.as_turn(well_formed(clip(answer.completion.text.strip(), limits.ANSWER_CHARS)))

    async def _ask(
        self,
        model: Model,
        prompt: Prompt,
        on_text: Callable[[str], None],
        guard: AnswerGuard,
        budgets: Budgets,
        briefing: Briefing | None = None,
    ) -> _Answer:
        """One request. If it fails, `briefing` goes with the failure, to show what the model was given."""
        at = datetime.now(UTC)
        async with (
            budgets.reserved(model, prompt, lambda usage: self._charge(model, at, usage).cost) as spending,
            self._clients.using(model) as provider,
        ):
            try:
                await self._throttle.admit(provider.account)
                if activity.is_worker_shutdown():  # it might be cut off, and then billed twice
                    spending.came_to(None)
                    raise _failure("Its worker was stopping.", TurnFailure(kind="transient"))
                began = time.perf_counter()
                prompt, unseen = await with_media(self._registry.store(), prompt)
                completion = await provider.complete(prompt, on_text)
            except ModelError as error:
                if error.throttled:
                    self._throttle.hold(provider.account, error.retry_after)
                failure = TurnFailure(
                    kind=error.kind,
                    retry_after=error.retry_after,
                    persistent=error.persistent or None,
                    rejected=error.rejected or None,
                    vague=error.vague or None,
                    briefing=briefing,
                    charge=self._charge(model, at, error.usage) if error.billed else None,
                )
                spending.came_to(failure.charge)
                raise _failure(await guard.passed_error(message_of(error)), failure) from None
            latency = timedelta(seconds=round(time.perf_counter() - began, 3))
            charge = self._charge(model, at, completion.usage, completion.hour_cache_write_tokens)
            spending.came_to(charge)
        return _Answer(completion, charge, latency, unseen)

    def _charge(self, model: Model, at: datetime, usage: Usage | None, hour_writes: int = 0) -> Charge:
        cost = self._prices.cost(_seller(model), model.id, usage, at, hour_writes) if usage else None
        cost = Decimal(0) if isinstance(model, ScriptedModel) else cost
        return Charge(model=f"{model.vendor}:{model.id}", day=at.date(), usage=usage, cost=cost)


def _fits_run(tool: AnyTool, task: TurnTask) -> bool:
    """A sub-agent reports back and hands nothing on, and only a chat has a user for staff to talk to."""
    transfer = tool.declaration.transfer
    return transfer is None or (not task.scope.parent and bool(transfer.agent or task.chat))


def _tool_choice(agent: Agent, task: TurnTask, tools: list[AnyTool]) -> str:
    """Only a message's first turn is forced, and only to a tool that is on."""
    if task.phase == "wrap_up" or agent.tool_choice == "none":
        return "none"
    possible = ["required", *(tool.name for tool in tools)] if tools else []
    return agent.tool_choice if task.phase == "first" and agent.tool_choice in possible else "auto"


def _seller(model: Model) -> str:
    return model.platform or model.vendor


def _failure(message: str, failure: TurnFailure) -> ApplicationError:
    # Benign keeps the SDK from logging a traceback; the workflow logs the retry.
    return ApplicationError(
        message, failure, type=TurnFailure.__name__, category=ApplicationErrorCategory.BENIGN
    )


@lru_cache(512)
def briefing_of(agent: Agent, brief: Brief, *, after_hook: bool) -> Briefing:
    """With `after_hook`, the run already has the text of the `instructions` hook."""
    text = well_formed(cut(agent.output_note if after_hook else brief.instructions, _MOST_CHARS))
    tools = [OfferedTool(name=t.name, description=t.description, parameters=t.schema) for t in brief.tools]
    if sum(len(tool.to_json()) for tool in tools) > _MOST_BYTES:
        tools = [OfferedTool(name=t.name, description="(too large to record)", parameters={}) for t in tools]
    fingerprint = digest(text, after_hook, [tool.model_dump() for tool in tools])[:32]
    return Briefing(digest=fingerprint, instructions=text, after_hook=after_hook, tools=tools)
