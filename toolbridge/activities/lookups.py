"""Questions that a run asks about the workers themselves."""

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from toolbridge.records import names
from toolbridge.records.tasks import AgentSettings
from toolbridge.temporal import presence

from .registry import Registry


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
