"""Reviewing an edit apart from its run, so that the editor reads the preview and nothing changes."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from toolbridge.records import names
from toolbridge.records.tasks import Review, ReviewTask

from .activities import HEARTBEAT_TIMEOUT


@workflow.defn(name=names.PREVIEW_WORKFLOW, sandboxed=False)
class EditPreview:
    @workflow.run
    async def run(self, task: ReviewTask) -> Review:
        review: Review = await workflow.execute_activity(
            names.REVIEW,
            task,
            result_type=Review,
            summary="Preview an edit",
            schedule_to_close_timeout=timedelta(seconds=45),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=3),
        )
        return review
