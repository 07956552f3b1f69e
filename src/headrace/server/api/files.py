from urllib.parse import quote

from fastapi import Response

from headrace.integrations.browser import files
from headrace.server.api.common import TheAgent, api_router

router = api_router("files")


@router.get("/files/{id}")
async def get_file(agent: TheAgent, id: str) -> Response:
    """A browser task's screenshot or download."""
    file = await files.fetch(agent.engine, id)
    headers = {
        # A download is untrusted, and must never run as a page of this origin.
        "content-disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}",
        "content-security-policy": "sandbox",
        "x-content-type-options": "nosniff",
        "cache-control": "private, max-age=3600",
    }
    return Response(file.content, media_type=file.media_type, headers=headers)


@router.delete("/browser/profiles/{name:path}", status_code=204)
async def forget_profile(agent: TheAgent, name: str) -> Response:
    """Remove a browser profile's cookies and site storage."""
    files.SealedValue.profile(agent.engine, name).forget()
    await agent.engine.journal.commit()
    return Response(status_code=204)
