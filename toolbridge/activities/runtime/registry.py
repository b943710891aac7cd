"""The agents that a worker serves, and the questions that a run asks about workers."""

from collections.abc import Iterable
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from toolbridge.agent import Agent, require_handoff_targets, served_with, with_children
from toolbridge.errors import ToolbridgeError
from toolbridge.files.file import File
from toolbridge.providers.model import Model
from toolbridge.records import names
from toolbridge.records.calls import Policy
from toolbridge.records.tasks import AgentSettings, CallTask, Scope
from toolbridge.settings import Settings
from toolbridge.store.objects import Store
from toolbridge.temporal import presence
from toolbridge.tools.callables import Target
from toolbridge.tools.guard import Guard
from toolbridge.tools.limit import Budget, Limit
from toolbridge.tools.tool import AnyTool

from . import hooks
from .long_texts import reading_tool


class Registry:
    """Finds a worker's agents, tools and queues by name."""

    def __init__(self, agents: Iterable[Agent], settings: Settings) -> None:
        self.settings = settings
        self.agents: dict[str, Agent] = {}
        for agent in served_with(agents):
            if self.agents.setdefault(agent.name, agent) is not agent:
                raise ToolbridgeError(f"Two agents are named {agent.name!r}; rename one.")
        require_handoff_targets(list(self.agents.values()))
        self.deps: dict[str, object] = {}
        """By agent, while the worker runs."""
        self.reading_tool = reading_tool(self.store)
        self._tools = {
            (agent.name, tool.name): tool for agent in self.agents.values() for tool in agent.served_tools
        }
        limits = [limit for tool in self._tools.values() for limit in tool.declaration.limits]
        budgets = [budget for agent in self.agents.values() for budget in agent.budgets]
        _require_alike(limits)
        _require_alike(budgets)
        self.quota_names = {("limit", each.name) for each in limits} | {
            ("budget", each.name) for each in budgets
        }

    def budgets_for(self, scope: Scope) -> list[Budget]:
        agents = filter(None, map(self.agents.get, [scope.agent, *(scope.above or ())]))
        return list({budget.name: budget for agent in agents for budget in agent.budgets}.values())

    def is_under_budget(self, agent: Agent) -> bool:
        return agent in with_children(each for each in self.agents.values() if each.budgets)

    def counts_toward_max_cost(self, agent: Agent) -> bool:
        """Its own, or that of an agent which its run can be handed to."""
        reached = [agent]
        for each in reached:
            reached += [self.agents[name] for name in each.handoff_names if self.agents[name] not in reached]
        return any(each.max_cost is not None for each in reached)

    def store(self, scope: Scope | None = None) -> Store | None:
        """In an activity. Whoever saves a file gives the `scope`, so that it can be erased."""
        store = Store.if_set(self.settings.store, activity.client().data_converter.payload_codec)
        return store and store.for_run(activity.info().workflow_id or "", scope.context if scope else None)

    def require_agent(self, name: str) -> Agent:
        """In an activity. The failure is retried: in the middle of a deploy, another worker has the agent."""
        if name not in self.agents:
            raise ApplicationError(self.unknown(name))
        return self.agents[name]

    def tool(self, agent: str, name: str) -> AnyTool | None:
        if name == self.reading_tool.name and agent in self.agents:
            return self.reading_tool
        return self._tools.get((agent, name))

    def is_untrusted(self, task: CallTask) -> bool | None:
        """As this worker declares the tool, which may be stricter than the call's plan."""
        tool = self.tool(task.scope.agent, task.tool)
        return (tool is not None and tool.declaration.untrusted) or None

    def queue_of(self, tool: AnyTool) -> str:
        return self.routed(tool.declaration.policy).queue or self.settings.task_queue

    def routed(self, policy: Policy) -> Policy:
        prefix = self.settings.queue_prefix
        return (
            policy.model_copy(update={"queue": prefix + policy.queue}) if prefix and policy.queue else policy
        )

    @property
    def queues(self) -> list[str]:
        return list(dict.fromkeys([self.settings.task_queue, *map(self.queue_of, self._tools.values())]))

    @property
    def calls_queue(self) -> str:
        """Served with the main queue, so that a review or an effect never waits behind model turns."""
        return names.calls_queue(self.settings.task_queue)

    def agents_on(self, queue: str) -> list[Agent]:
        """Those that have any work on the queue."""
        is_main = queue == self.settings.task_queue
        return [a for a in self.agents.values() if is_main or queue in map(self.queue_of, a.served_tools)]

    def tool_names(self, queue: str) -> list[str]:
        tools = (*self._tools.values(), self.reading_tool)
        return sorted({tool.name for tool in tools if self.queue_of(tool) == queue})

    def tools_that_give_files(self, queue: str) -> list[str]:
        tools = [tool for tool in self._tools.values() if self.queue_of(tool) == queue]
        return [tool.name for tool in tools if Target(tool.declaration.fn).may_return(File)]

    def unknown(self, name: str) -> str:
        return (
            f"No agent is named {name!r}. The worker on {self.settings.task_queue!r} serves: "
            f"{', '.join(self.agents)}. Check the name, or the APP that the worker was started with."
        )

    def settings_of(self, agent: Agent) -> AgentSettings:
        guarding_calls = (each for each in self.agents.values() if each.guard.call)
        is_guarded = agent.guard != Guard() or agent in with_children(guarding_calls)
        return AgentSettings(
            models=[f"{model.vendor}:{model.id}" for model in agent.models] or ["hook"],
            max_steps=agent.max_steps,
            max_cost=agent.max_cost,
            deadline=agent.deadline,
            wrap_up=agent.wrap_up,
            parallel_calls=agent.parallel_calls,
            halt_on_error=agent.halt_on_error or None,
            prepares=agent.has_message_hooks or None,
            guards_messages=agent.guard.message is not None if agent.has_message_hooks else None,
            guards_input=bool(agent.guard.message or agent.guard.result) or None,
            staff=agent.human.terms if agent.human else None,
            trusts_anyone=not self.settings.trusted_keys or None,
            archives=self.settings.store is not None or None,
            hook_time=hooks.LONGEST if agent.has_message_hooks or is_guarded else None,
            calls_queue=self.calls_queue,
            notifies=agent.on_request is not None,
            context_budget=agent.context_budget,
            model_timeout=max((model.timeout for model in agent.models), default=Model.timeout),
            model_patience=timedelta(seconds=self.settings.model_patience_seconds),
            queue_timeout=timedelta(seconds=self.settings.queue_timeout_seconds),
        )


def _require_alike(declared: Iterable[Limit | Budget]) -> None:
    """Those that share a name share one count, which cannot have two caps."""
    first: dict[str, Limit | Budget] = {}
    for each in declared:
        other = first.setdefault(each.name, each)
        if (other.caps, other.shared, other.per is None) != (each.caps, each.shared, each.per is None):
            kind = type(each).__name__
            raise ToolbridgeError(
                f"Two {kind}s are named {each.name!r}, and differ. Declare it once, or rename one."
            )


class LookupActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @activity.defn(name=names.FIND_AGENT)
    async def find_agent(self, name: str) -> AgentSettings:
        """A failure is retried, so that other workers are asked."""
        if agent := self._registry.agents.get(name):
            return self._registry.settings_of(agent)
        raise ApplicationError(self._registry.unknown(name), category=ApplicationErrorCategory.BENIGN)

    @activity.defn(name=names.IS_SERVED)
    async def is_served(self, queue: str) -> bool:
        return await presence.is_served(activity.client(), queue)
