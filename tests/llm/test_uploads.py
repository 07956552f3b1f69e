"""A caller's file reaches the model, or somebody is told why not."""

import base64
import json

import pytest

from tests.llm import flows
from tests.llm.conftest import ask, user

PNG = b"\x89PNG\r\n\x1a\n picture"
PNG_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
ZIP = ("logs.zip", b"PK\x03\x04", "application/zip")
ANSWERING = [flows.agent, flows.chat_model, flows.conversation]


def upload(project, files):
    return project.http.post("/webhook/chat", data={"user": "alex", "message": "Look"}, files=files)


def sent(mock):
    return json.dumps(mock.requests[-1].body, ensure_ascii=False)


@pytest.mark.parametrize("flow", [*ANSWERING, flows.routing])
@pytest.mark.parametrize("settings", ["", "sendAiMessage: false"])
async def test_a_file_reaches_the_model_whatever_its_field_is_called(project, mock, flow, settings):
    await project.open(flow(settings))
    files = [
        ("photo", ("a.png", PNG, "image/png")),
        ("more[]", ("b", PNG, "application/octet-stream")),
        ("more[]", ("c.png", PNG, "IMAGE/PNG")),
        ("attachments", ("d.png", PNG, "image/png")),
        ("unused", ("", b"", "application/octet-stream")),
    ]
    assert (await upload(project, files)).status_code == 200
    assert sent(mock).count(PNG_URL) == sent(mock).count(PNG_URL.partition(",")[2]) == 4


async def test_a_body_that_is_a_file(project, mock):
    await project.open(flows.chat_model().replace(flows.ASK, "prompt: Describe it."))
    await project.http.post("/webhook/chat", content=PNG, headers={"content-type": "image/png"})
    assert PNG_URL in sent(mock)


async def test_each_item_of_a_batch_gets_its_own_file(project, mock):
    await project.open("""
        nodes:
          - {type: webhookTrigger, name: hook, path: chat}
          - {type: forEach, name: each, items: "{{hook.body.pages}}"}
          - {type: chatModel, name: bot, prompt: Describe it.}
        edges: [{source: hook, target: each}, {source: each, target: bot, port: item}]
    """)
    await upload(project, [("pages", (f"{n}.txt", f"Page {n}".encode())) for n in (1, 2)])
    assert sorted(request.messages[0][1].split("\n", 3)[3] for request in mock.requests) == [
        "Page 1",
        "Page 2",
    ]


@pytest.mark.parametrize("flow", ANSWERING)
async def test_a_file_that_the_model_cannot_read_becomes_a_note(project, mock, flow):
    await project.open(flow())
    response = await upload(project, {"file": ZIP})
    assert 'cannot read the attached file "logs.zip" (application/zip)' in mock.requests[0].messages[0][1]
    assert '"logs.zip"' in (await flows.trace_of(project, response))["steps"][-1]["leftOutFiles"][0]
    assert (await flows.say(project, "Never mind")).status_code == 200

    await project.open(flow("sendAttachments: false"))
    assert (await upload(project, {"file": ZIP, "photo": ("a.png", PNG)})).status_code == 200
    assert "base64" not in sent(mock)


async def test_routing_is_told_of_a_file_that_it_cannot_read(project, mock):
    await project.open(flows.routing())
    assert (await upload(project, {"file": ZIP})).status_code == 200
    assert 'cannot read the attached file "logs.zip"' in mock.requests[0].messages[0][1]


async def test_other_things_under_attachments_hide_no_file(project, mock):
    await project.open(flows.agent())
    response = await flows.say(project, "Look", attachments=[{"color": "red"}, PNG_URL, "b.png"])
    assert PNG_URL in sent(mock)
    assert (await flows.trace_of(project, response))["steps"][-1]["leftOutAttachments"] == 2


@pytest.mark.parametrize(
    ("encoding", "media_type"),
    [
        ("utf-8", "text/csv"),
        ("utf-8-sig", "application/vnd.ms-excel"),
        ("utf-16", "application/octet-stream"),
        ("cp1252", "text/csv; charset=windows-1252"),
    ],
)
async def test_a_text_file_as_people_save_it(project, mock, encoding, media_type):
    await project.open(flows.agent())
    await upload(project, {"table": ("a.csv", "Größe;3".encode(encoding), media_type)})
    assert mock.requests[0].messages[0][1].endswith(":\nGröße;3")


async def test_every_provider_reads_text_files_of_a_known_encoding(models, mock, model):
    await models.complete(ask(model, user("Sum", attachments=[{"data": b"1,2", "mediaType": "text/csv"}])))
    assert "1,2" in mock.requests[0].messages[0][1]
    latin = {"data": "Größe".encode("cp1252"), "mediaType": "text/csv"}
    reply = await models.complete(ask(model, user("", attachments=[latin])))
    assert "its text is not UTF-8" in reply["leftOutFiles"][0]
