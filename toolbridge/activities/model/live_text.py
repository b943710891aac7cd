"""Reading what a model has written so far, for a run that is about to abandon its turn."""

from temporalio import activity

from toolbridge.records import names
from toolbridge.records.turns import LiveText


@activity.defn(name=names.LIVE_TEXT)
async def read_live_text(activity_id: str) -> str | None:
    """`None` if the turn has ended."""
    info = activity.info()
    run = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
    description = await run.describe()
    for pending in description.raw_description.pending_activities:
        if pending.activity_id == activity_id:
            written = await description.data_converter.decode(pending.heartbeat_details.payloads, [LiveText])
            return "".join(live.text for live in written)
    return None
