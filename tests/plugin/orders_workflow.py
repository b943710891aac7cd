"""A team's own workflow, which runs in Temporal's sandbox."""

from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

from toolbridge import Result
from toolbridge.plugin import run_agent

with workflow.unsafe.imports_passed_through():
    from datetime import timedelta

    from pydantic import BaseModel


class Complaint(BaseModel):
    agent: str = "agent"
    text: str
    run_id: str
    tenant: str | None = None


@activity.defn
async def shout(text: str) -> str:
    return text.upper()


@workflow.defn
class HandleComplaint:
    @workflow.run
    async def run(self, complaint: Complaint) -> list[str]:
        result = await run_agent(
            complaint.agent,
            complaint.text,
            id=complaint.run_id,
            context={"who": "c-1"},
            tenant=complaint.tenant,
        )
        if not (workflow.unsafe.in_sandbox() and isinstance(result, Result)):
            raise ApplicationError("Not a Result, or not in the sandbox.")
        loud = await workflow.execute_activity(
            shout, result.text, start_to_close_timeout=timedelta(seconds=10)
        )
        return [loud, *(made.result for made in result.calls)]
