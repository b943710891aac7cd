"""The edit dialog's two steps: a preview that changes nothing, then approving exactly that."""

from fastapi import APIRouter, Response

from toolbridge.console.auth.access import Reviewer
from toolbridge.console.forms.edit import Change, edited
from toolbridge.console.forms.validation import require_fit
from toolbridge.console.site import Here
from toolbridge.console.views.rendering import templates
from toolbridge.errors import ToolbridgeError
from toolbridge.presentation.decisions import if_approved
from toolbridge.records.decisions import Verdict
from toolbridge.records.people import Name

from . import api

router = APIRouter(prefix="/api/edits", include_in_schema=False)


class Edit(api.OnRequest):
    original: str
    """The request's arguments as JSON text, which a browser cannot round."""
    changes: list[Change]
    seen: Name | None = None
    shown: Name | None = None


@router.post("/preview")
async def preview_edit(site: Here, who: Reviewer, body: Edit) -> dict[str, str]:
    args = edited(body.original, body.changes)
    run = await site.reader.status(await site.reader.snapshot(body.workflow_id))
    request = next((request for request in run.requests if request.id == body.request_id), None)
    if request and request.args_schema:
        require_fit(args, request.args_schema, [tuple(change.path) for change in body.changes])
    preview = await site.client.run(run.id).preview(body.request_id, args=args)
    if request is None or preview.args == request.args:
        raise ToolbridgeError("These are the same values. To run the call as it is, use Approve.")
    then = if_approved(0, preview.quorum)
    html = templates.get_template("preview.html").render(request=request, preview=preview, then=then)
    return {"seen": preview.seen, "html": html}


@router.post("")
async def edit(site: Here, who: Reviewer, response: Response, body: Edit) -> Verdict:
    about = body.model_dump(include={"workflow_id", "request_id", "seen", "shown"})
    approval = api.Approve(action="approve", args=edited(body.original, body.changes), **about)
    return await api.decide(site, who, response, approval)
