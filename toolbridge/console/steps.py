"""What the model was given at a step, as a page and in the API."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from toolbridge.client.reading.model_request import given_at
from toolbridge.records.turns import Given

from .context import Here, RunId
from .rendering import page

router = APIRouter()
Step = Annotated[int, Path(ge=1)]


@router.get("/api/steps/{step}/{id:path}", response_model_exclude={"more"})
async def get_step(site: Here, step: Step, id: RunId) -> Given:
    """The instructions, tools and messages that the model was given at a step."""
    return await given_at(site.client.temporal, site.client.run(id).id, step)


@router.get("/steps/{step}/{id:path}", include_in_schema=False)
async def step_page(site: Here, request: Request, step: Step, id: RunId) -> Response:
    return page(request, "step.html", id=id, step=step, given=await get_step(site, step, id))
