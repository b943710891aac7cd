"""A run's files, for people who are signed in. A browser is never told to run one."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Response

from toolbridge.files.checking import PDF, media_type_of
from toolbridge.store.files import load_file

from .context import Here

router = APIRouter()


@router.get("/api/files/{digest}", response_class=Response)
async def get_file(site: Here, digest: Annotated[str, Path(pattern="^[0-9a-f]{64}$")]) -> Response:
    """The bytes of a file that an event or a request refers to."""
    if (data := await load_file(site.store(), digest)) is None:
        raise HTTPException(404, "This file is not in the store. It may have expired.")
    media_type = media_type_of(data)
    # A PDF can hold scripts, so it is saved and not shown.
    saved = {"Content-Disposition": f'attachment; filename="{digest[:12]}.pdf"'} if media_type == PDF else {}
    return Response(
        data, media_type=media_type, headers={"Cross-Origin-Resource-Policy": "same-origin", **saved}
    )
