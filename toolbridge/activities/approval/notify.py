"""Telling people that a request is open."""

from functools import partial

from temporalio import activity

from toolbridge.activities.runtime.heartbeat import heartbeats
from toolbridge.activities.runtime.registry import Registry
from toolbridge.activities.runtime.user_code import call, final_from
from toolbridge.records import names
from toolbridge.records.decisions import Request

_NOTIFY_SECONDS = 25.0


class NotifyActivities:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @activity.defn(name=names.NOTIFY)
    async def notify(self, request: Request) -> None:
        agent = self._registry.agents.get(request.agent)
        if agent and agent.on_request:
            with heartbeats(), final_from(attempt=5):
                await call(partial(agent.on_request, request), _NOTIFY_SECONDS)
