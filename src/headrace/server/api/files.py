from fastapi import Response

from headrace.integrations.browser import files
from headrace.server.api.common import TheAgent, api_router, download

router = api_router("files")


@router.get("/files/{id}")
async def get_file(agent: TheAgent, id: str) -> Response:
    """A browser task's screenshot or download."""
    file = await files.fetch(agent.engine, id)
    return download(file.name, file.media_type, file.content)


@router.delete("/browser/profiles/{name:path}", status_code=204)
async def forget_profile(agent: TheAgent, name: str) -> Response:
    """Remove a browser profile's cookies and site storage."""
    files.SealedValue.profile(agent.engine, name).forget()
    await agent.engine.journal.commit()
    return Response(status_code=204)
