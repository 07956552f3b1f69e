"""A file that a provider refuses becomes a note, and the conversation goes on."""

import json

import pytest

from tests.llm import flows
from tests.llm.conftest import ask, failure, user
from tests.llm.flows import say
from tests.mock_models import Fail

GOOD = {"data": "R09PRA==", "mediaType": "image/png", "filename": "good.png"}
BAD = {"data": "QkFEIQ==", "mediaType": "image/png", "filename": "bad.png"}


def refusing(text, fail):
    return lambda request: fail if text in json.dumps(request.body) else "Seen."


@pytest.mark.parametrize("flow", [flows.agent, flows.conversation])
@pytest.mark.parametrize(
    "fail", [Fail(400, "Could not process image"), Fail(413), Fail(500, "bad image data")]
)
async def test_only_the_refused_file_is_left_out_and_it_is_not_sent_again(project, mock, flow, fail):
    mock.answer = refusing(BAD["data"], fail)
    await project.open(flow())
    response = await say(project, "Look", attachments=[BAD, GOOD])
    [reason] = (await flows.trace_of(project, response))["steps"][-1]["leftOutFiles"]
    assert response.json()["response"] == "Seen." and '"bad.png"' in reason
    before = len(mock.requests)
    await say(project, "And now?")
    [later] = mock.requests[before:]
    assert (
        GOOD["data"] in json.dumps(later.body)
        and 'cannot read the attached file "bad.png"' in later.messages[0][1]
    )
    await project.crash()
    assert (await say(project, "After a restart")).json()["response"] == "Seen."


async def test_a_link_that_has_expired_since(project, mock):
    await project.open(flows.agent())
    await say(project, "Look", attachments=[f"{mock.url}/signed.png"])
    for _ in range(5):
        await say(project, "One more", attachments=[GOOD])
    mock.answer = refusing("signed.png", Fail(400, "Error while downloading the file"))
    assert (await say(project, "Compare them")).json()["response"] == "Seen."
    assert json.dumps(mock.requests[-1].body).count(GOOD["data"]) == 5


async def test_a_heic_photo_and_a_request_that_is_too_large(models, mock, model):
    reply = await models.complete(
        ask(model, user("Look", attachments=[{"data": b"1", "mediaType": "image/heic"}]))
    )
    assert ("leftOutFiles" in reply) == model.startswith(("gpt", "claude")) or model.startswith(
        ("azure", "plant")
    )
    mock.answer = refusing("QUFB", Fail(413, "Request exceeds the maximum allowed number of bytes."))
    photos = [{"data": b"AAA" * (number + 1), "mediaType": "image/png"} for number in range(6)]
    assert len((await models.complete(ask(model, user("Look", attachments=photos))))["leftOutFiles"]) == 6


async def test_a_refusal_for_another_reason_is_reported_and_blames_no_file(models, mock):
    mock.script(Fail(400, "Unknown parameter"), Fail(400, "Later"))
    request = ask("gpt-4o", user("Look", attachments=[{"data": b"1", "mediaType": "image/png"}]))
    assert "Unknown parameter" in (await failure(models.complete(request))).message
    assert "leftOutFiles" not in await models.complete(request)
