"""The model's turn."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from toolbridge.errors import ToolbridgeError
from toolbridge.ledger import Prices
from toolbridge.providers.base import Completion, ModelError, Prompt, Provider
from toolbridge.providers.model import Model
from toolbridge.providers.scripted import ScriptedModel
from toolbridge.records import names
from toolbridge.records.tasks import AgentSettings
from toolbridge.records.turns import LiveText, Turn, TurnFailure, TurnTask
from toolbridge.records.usage import Charge, Usage

from .heartbeat import CHAT_TEXT_INTERVAL, TEXT_INTERVAL, heartbeats
from .planning import plan_turn
from .registry import Registry
from .throttle import Throttle
from .transcript_cache import TranscriptCache
from .user_code import message_of

_LIVE_CHARS = 50_000


class ModelActivities:
    def __init__(self, registry: Registry) -> None:
        """Refuses, before any run, what would fail in the middle of one."""
        self._registry = registry
        self._transcripts = TranscriptCache(registry.settings.transcript_cache_mb * 2**20)
        try:
            self._prices = Prices.load(registry.settings.prices)
        except ValueError as error:
            raise ToolbridgeError(str(error)) from None
        if faults := self._faults():
            raise ToolbridgeError("\n".join(faults))
        self._briefs = {name: agent.brief() for name, agent in registry.agents.items()}
        self._throttle = Throttle()
        # Opened now, as importing an SDK would hold up the heartbeats of a turn in progress.
        self._providers: dict[str, list[Provider]] = {
            name: [model.open() for model in agent.models] for name, agent in registry.agents.items()
        }

    def _faults(self) -> list[str]:
        faults = []
        for agent in self._registry.agents.values():
            for model in agent.models:
                found = model.objections(agent.brief(), agent.tool_choice)
                if variable := model.missing_key():
                    found.append(f"{variable} is not set. Set it in the environment or in .env.")
                priced = isinstance(model, ScriptedModel) or self._prices.covers(_seller(model), model.id)
                if agent.max_cost is not None and not priced:
                    row = f"{_seller(model)}:{model.id}"
                    found.append(f"max_cost needs a price, and it has none. Add {row!r} to prices.json.")
                faults += [
                    f"Agent {agent.name!r}, model {model.vendor}:{model.id}: {fault}" for fault in found
                ]
        return faults

    async def close(self) -> None:
        for providers in self._providers.values():
            for provider in providers:
                await provider.close()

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
            raise _failure(self._registry.unknown(task.scope.agent), TurnFailure(kind="transient"))
        place = min(task.model, len(agent.models) - 1)
        model, provider = agent.models[place], self._providers[agent.name][place]
        later = "none" if agent.tool_choice == "none" else "auto"
        choice = {"first": agent.tool_choice, "later": later, "wrap_up": "none"}[task.phase]
        pieces: list[str] = []

        def written() -> LiveText | None:
            return LiveText(step=task.step, text="".join(pieces)[:_LIVE_CHARS]) if pieces else None

        live = written if self._registry.settings.live_text else None
        with heartbeats(live, CHAT_TEXT_INTERVAL if task.chat else TEXT_INTERVAL):
            try:
                transcript = await self._transcripts.transcript_for(task)
            except (RPCError, WorkflowQueryFailedError) as error:
                raise _failure(
                    f"The transcript could not be read: {error}", TurnFailure(kind="transient")
                ) from None
            prompt = Prompt(transcript.messages, self._briefs[agent.name], choice, task.step)
            completion, charge, latency = await self._ask(model, provider, prompt, pieces.append)
            turn = await plan_turn(agent, task, completion, charge, latency)
        for plan in turn.plans:
            plan.policy = plan.policy and self._registry.routed(plan.policy)
        self._transcripts.keep(transcript.plus([turn.message]))
        return turn

    async def _ask(
        self, model: Model, provider: Provider, prompt: Prompt, on_text: Callable[[str], None]
    ) -> tuple[Completion, Charge, timedelta]:
        """One request, with its charge and how long it took."""
        at = datetime.now(UTC)
        try:
            await self._throttle.admit(provider.account)
            began = time.perf_counter()
            completion = await provider.complete(prompt, on_text)
        except ModelError as error:
            if error.throttled:
                self._throttle.hold(provider.account, error.retry_after)
            failure = TurnFailure(
                kind=error.kind,
                retry_after=error.retry_after,
                persistent=error.persistent or None,
                charge=self._charge(model, at, error.usage) if error.billed else None,
            )
            raise _failure(message_of(error), failure) from None
        latency = timedelta(seconds=round(time.perf_counter() - began, 3))
        return (
            completion,
            self._charge(model, at, completion.usage, completion.hour_cache_write_tokens),
            latency,
        )

    def _charge(self, model: Model, at: datetime, usage: Usage | None, hour_writes: int = 0) -> Charge:
        cost = self._prices.cost(_seller(model), model.id, usage, at, hour_writes) if usage else None
        cost = Decimal(0) if isinstance(model, ScriptedModel) else cost
        return Charge(model=f"{model.vendor}:{model.id}", day=at.date(), usage=usage, cost=cost)


def _seller(model: Model) -> str:
    return model.platform or model.vendor


def _failure(message: str, failure: TurnFailure) -> ApplicationError:
    # Benign keeps the SDK from logging a traceback; the workflow logs the retry.
    return ApplicationError(
        message, failure, type=TurnFailure.__name__, category=ApplicationErrorCategory.BENIGN
    )
