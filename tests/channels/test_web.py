"""The web channel's HTTP protocol."""

import asyncio
import base64
import json
import time
from contextlib import AsyncExitStack

import apsw
import jwt
import pytest

from headrace import starters
from headrace.config.channels import Notices
from headrace.integrations.channels.web_chat import routes, streams
from headrace.server.http import capacity, serving
from headrace.web import asgi
from tests.channels.web import WebVisitors
from tests.processes import until

AGENT = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}"}
    edges: [{source: chat, target: agent}]
"""
ECHO = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: say, name: echo, text: "%s"}
      - {type: webhookTrigger, name: hook, authentication: none}
      - {type: sendMessage, name: tell, channel: site, to: "{{input.body.to}}", text: Shipped.}
    edges: [{source: chat, target: echo}, {source: hook, target: tell}]
"""
MENU = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: say, name: menu, text: Which?, choices: [Tea, Coffee], humanInTheLoop: true}
      - {type: say, name: picked, text: "Picked {{input.message}}."}
    edges: [{source: chat, target: menu}, {source: menu, target: picked}]
"""
STAFF = """
    nodes:
      - {type: chatTrigger, name: chat, gather: 0}
      - {type: handover, name: person}
    edges: [{source: chat, target: person}]
"""
KEY = "a shared secret that is long enough for HS256"
SIGNED_IN = {"authentication": {"type": "jwt", "secret": KEY}}
FROM_AFAR = {"x-forwarded-for": "203.0.113.9"}
FILE = {
    "data": base64.b64encode(b"<script>1</script>").decode(),
    "mediaType": "text/html",
    "filename": "ä.html",
}


def bearer(**claims):
    return {"authorization": f"Bearer {jwt.encode(claims, KEY)}"}


@pytest.fixture
async def web(project):
    async def open(flow=ECHO % "You said {{input.message}}", more="", **settings):
        project.settings(f"channels: {json.dumps({'site': visitors.settings | settings})}\n{more}")
        await project.open(flow)
        visitors.server_url = f"http://127.0.0.1:{project.port}"

    async with WebVisitors() as visitors, AsyncExitStack() as visitors.closing:
        visitors.open = open
        yield visitors


async def post(project, headers, **fields):
    return await project.http.post("/channels/site/messages", json={"id": "1", **fields}, headers=headers)


async def first_lines(web, headers):
    """A stream that has sent its history, and its `retry` line."""
    response = await web.closing.enter_async_context(web.request("GET", "/events", headers))
    retry = await response.content.readuntil(b"\n\n")
    await response.content.readuntil(b"\n\n")
    return response, retry.strip()


async def test_an_answer_streams_and_then_is_a_message_in_every_tab_of_its_visitor_alone(web, mock):
    mock.answer = lambda request: "One two three."
    await web.open(AGENT)
    first, stranger = await web.tab(1), await web.tab(2)
    second = web.open_tab(first.headers)
    await until(lambda: second.connections)
    own = await web.write(1, " Hello\r\nthere ")
    await until(lambda: len(first.messages) == len(second.messages) == 2)
    assert own["text"] == "Hello\nthere"
    assert first.conversation == second.conversation == [own, {**first.conversation[1], "sender": "agent"}]
    assert "".join(event["text"] for event in second.events if event["type"] == "token") == "One two three."
    assert [event["type"] for event in stranger.events] == ["history"]


async def test_a_message_that_is_posted_again_is_one_turn_also_after_a_crash(web, project):
    await web.open()
    own = await web.write(1, "a")
    assert await asyncio.gather(web.redeliver(), web.redeliver()) == [own, own]
    await web.heard(1)
    await project.crash()
    web.server_url = f"http://127.0.0.1:{project.port}"
    assert await web.redeliver() == own
    await web.write(1, "b")
    assert await web.heard(2) == ["You said a", "You said b"]
    # Another visitor's message with the same id is their own.
    assert (await post(project, (await web.tab(2)).headers, id="m1", text="c")).json()["message"][
        "text"
    ] == "c"


async def test_only_an_issued_secret_names_a_visitor(web, project):
    await web.open(ECHO % "{{customer.id}}")
    await web.write(1, "Who am I?")
    [customer] = await web.heard(1)
    secret, id = (await web.tab()).headers["headrace-visitor"], customer.removeprefix("site:")
    assert id != customer and id not in secret
    for guess in ("", customer, id, "a.b", secret[:-1], f"x{secret}", secret.partition(".")[0]):
        for path in ("messages", "events"):
            response = await project.http.get(f"/channels/site/{path}", headers={"headrace-visitor": guess})
            assert (response.status_code, response.json()["code"]) == (401, "unknown_visitor")
    await project.close()
    stored = b"".join(path.read_bytes() for path in project.root.glob(".headrace/headrace.db*"))
    assert id.encode() in stored and secret.encode() not in stored


async def test_a_flow_reaches_a_visitor_who_is_away(web, project):
    await web.open(ECHO % "{{customer.id}}")
    await web.write(1, "Hello")
    [customer] = await web.heard(1)
    (tab := await web.tab()).task.cancel()
    assert (await project.http.post("/webhook/hook", json={"to": customer})).status_code == 200
    assert (await project.http.post("/webhook/hook", json={"to": "nobody"})).status_code == 500
    back = web.open_tab(tab.headers)
    await until(lambda: back.connections)
    assert [each["text"] for each in back.conversation] == ["Hello", customer, "Shipped."]


async def test_a_button_acts_once_and_only_for_its_visitor(web, project):
    await web.open(MENU)
    await web.write(1, "Hello")
    await web.heard(1)
    offer = (await web.tab()).conversation[1]
    choice = {"message": offer["id"], "index": 1}
    assert (await post(project, (await web.tab(2)).headers, choice=choice)).json() == {"message": None}
    first, again = await asyncio.gather(web.press(1, "Coffee"), web.press(1, "Coffee"))
    assert first == again and first["text"] == "Coffee"
    assert await web.press(1, "Tea") is None
    await web.write(1, "Hello")
    assert await web.heard(3) == ["Which?", "Picked Coffee.", "Which?"]
    await web.write(1, "Water")
    await web.heard(4)
    await web.press(1, "Tea")
    assert (await web.heard(5))[4] == Notices().old_choice


async def test_a_long_conversation_comes_in_pages(web, monkeypatch):
    monkeypatch.setattr(routes, "PAGE_SIZE", 3)
    await web.open()
    for number in range(4):
        await web.write(1, str(number))
    await web.heard(4)
    later = web.open_tab((await web.tab()).headers)
    await until(lambda: later.connections)
    assert len(later.events[0]["messages"]) == 3
    assert later.conversation == (await web.tab()).conversation


async def test_a_file_is_a_download_for_its_visitor_alone(web, project):
    await web.open(ECHO % "{{input.attachments[0].filename}}")
    own = await web.post(1, files=[FILE])
    assert own["files"] == [{"filename": "ä.html", "mediaType": "text/html", "bytes": 18}]
    assert await web.heard(1) == ["ä.html"]
    place, headers = f"/channels/site/messages/{own['id']}/files", (await web.tab()).headers
    file = await project.http.get(f"{place}/0", headers=headers)
    assert (file.content, file.headers["content-type"]) == (b"<script>1</script>", "application/octet-stream")
    assert (await project.http.get(f"{place}/0", headers=(await web.tab(2)).headers)).status_code == 404
    for index in ("1", "-1", "x"):
        assert (await project.http.get(f"{place}/{index}", headers=headers)).status_code == 404


@pytest.mark.parametrize(
    ("fields", "status", "reason"),
    [
        ({"text": " "}, 400, "empty"),
        ({"text": ["a"]}, 400, "must be a string"),
        ({"text": "a", "id": None}, 400, '"id"'),
        ({"text": "a" * 20_001}, 413, "20,000 characters"),
        ({"choice": "Tea"}, 400, '"choice"'),
        ({"files": [FILE] * 11}, 413, "10 files"),
        ({"files": ["https://files.example/a.png"]}, 400, "must be an upload"),
        ({"files": [FILE | {"url": "https://files.example/a.png"}]}, 400, "must be an upload"),
        ({"files": [FILE | {"data": "?"}]}, 400, "base64"),
        ({"files": [FILE | {"mediaType": "a\nb"}]}, 400, "not a media type"),
        ({"files": [FILE]}, 400, "takes no files"),
    ],
)
async def test_a_bad_message_is_refused_and_starts_nothing(web, project, fields, status, reason):
    await web.open(uploads=False)
    response = await post(project, (await web.tab()).headers, **fields)
    assert response.status_code == status and reason in response.json()["error"]
    assert await project.agent.database.fetch("SELECT id FROM runs") == []


async def test_a_token_names_the_customer(web, project):
    await web.open(ECHO % "{{customer.id}} {{customer.name}} {{input.auth.plan}}", **SIGNED_IN)
    ann, bob = web.open_tab(bearer(sub="ann")), web.open_tab(bearer(sub="bob"))
    await post(project, bearer(sub="ann", name="Ann", plan="gold"), text="Hello")
    again = await post(project, bearer(sub="ann", name="Ann", plan="gold", jti="refreshed"), text="Hello")
    assert again.status_code == 200
    await until(lambda: len(ann.messages) == 2)
    await project.http.post("/webhook/hook", json={"to": "bob"})
    await until(lambda: bob.messages)
    assert [each["text"] for each in ann.conversation] == ["Hello", "ann Ann gold"]
    assert [each["text"] for each in bob.conversation] == ["Shipped."]
    for headers in ({}, bearer(name="No subject"), bearer(sub="ann", exp=1)):
        assert (await post(project, headers, text="Hello")).status_code == 401
    assert (await project.http.post("/channels/site/visitors")).status_code == 404


@pytest.mark.slow
async def test_a_stream_ends_when_its_token_expires(web, project):
    await web.open(**SIGNED_IN)
    headers = bearer(sub="ann", exp=int(time.time()) + 2)
    response, _ = await first_lines(web, headers)
    await asyncio.wait_for(response.read(), 20)
    await asyncio.sleep(0.01)
    assert (await project.http.get("/channels/site/events", headers=headers)).status_code == 401


async def test_a_shared_password_admits_visitors_who_still_have_chats_of_their_own(web, project):
    await web.open(authentication={"type": "bearer", "secret": KEY})
    password = {"authorization": f"Bearer {KEY}"}
    assert (await project.http.post("/channels/site/visitors")).status_code == 401
    visitor = {"headrace-visitor": (await web.call("POST", "/visitors", password))["secret"]}
    for headers, status in ((password, 401), (visitor, 401), (password | visitor, 200)):
        assert (await post(project, headers, text="Hello")).status_code == status


async def test_only_writing_counts_towards_the_public_ceilings(web, project):
    await web.open(more="server: {publicCallers: {requestsPerMinute: 2}}")
    headers = (await web.tab()).headers | FROM_AFAR
    for _ in range(3):
        (await first_lines(web, headers))[0].close()
        for path in ("", "/messages"):
            assert (await project.http.get(f"/channels/site{path}", headers=headers)).status_code == 200
    statuses = [(await post(project, headers, id=id, text="Hello")).status_code for id in "abc"]
    assert statuses == [200, 200, 429]


async def test_only_the_listed_sites_may_call(web, project):
    await web.open(origins=["https://Shop.example/"])
    for origin, status in (("https://shop.example", 204), ("https://other.example", 403)):
        headers = {"origin": origin, "access-control-request-method": "GET"}
        assert (await project.http.options("/channels/site/events", headers=headers)).status_code == status
    policy = (await project.http.get("/channels/site")).headers["content-security-policy"]
    assert policy.endswith("frame-ancestors 'self' https://shop.example")


async def test_a_file_is_not_read_on_the_event_loop(web, project):
    await web.open()
    message, statements = await web.post(1, files=[FILE]), []
    await web.heard(1)
    project.agent.database._reader.trace_v2(apsw.SQLITE_TRACE_STMT, statements.append)
    path = f"/channels/site/messages/{message['id']}/files/0"
    assert (await project.http.get(path, headers=(await web.tab()).headers)).status_code == 200
    assert not [each for each in statements if "chat_messages" in each["sql"]]


async def test_one_address_cannot_take_all_streams(web, monkeypatch):
    monkeypatch.setattr(streams, "MOST_FOR_A_CALLER", 1)
    await web.open()
    headers = (await web.tab()).headers
    held, other = [await first_lines(web, headers | {"x-forwarded-for": f"203.0.113.{n}"}) for n in (9, 8)]
    polling = await first_lines(web, headers | FROM_AFAR)
    assert [retry for _, retry in (held, other, polling)] == [b"retry: 0", b"retry: 0", b"retry: 5000"]
    assert await polling[0].read() == b""


async def test_one_customer_who_has_signed_in_cannot_take_all_streams(web, monkeypatch):
    monkeypatch.setattr(streams, "MOST_FOR_A_CALLER", 1)
    await web.open(**SIGNED_IN)
    opened = [await first_lines(web, bearer(sub=name) | FROM_AFAR) for name in ("ann", "ann", "bob")]
    assert [retry for _, retry in opened] == [b"retry: 0", b"retry: 5000", b"retry: 0"]


async def test_a_site_that_is_not_listed_is_told_the_channels_setting(web, project):
    await web.open()
    response = await project.http.post("/channels/site/visitors", headers={"origin": "https://shop.example"})
    assert "channels.site.origins" in response.json()["error"]


async def test_a_hand_over_names_the_customer(web, project):
    await web.open(STAFF, **SIGNED_IN)
    await post(project, bearer(sub="u1", name="Ann Lee"), text="Hello")
    [handover] = await until(project.agent.handovers)
    assert (handover["customer"], handover["customerName"]) == ("u1", "Ann Lee")


async def test_streams_leave_room_for_webhooks_and_do_not_hold_up_a_stop(web, project, monkeypatch):
    await web.open()
    headers = (await web.tab()).headers
    monkeypatch.setattr(capacity, "MOST_CONNECTIONS", 2)
    monkeypatch.setattr(capacity, "MOST_STREAMS", 5)
    with serving.listen("127.0.0.1", 0) as listener:
        web.server_url = serving.url_of(listener)
        async with asyncio.timeout(20), serving.accepting(project.agent.asgi.handle, listener, grace=600):
            opened = [await first_lines(web, headers) for _ in range(6)]
            assert [retry for _, retry in opened] == [b"retry: 0"] * 5 + [b"retry: 5000"]
            assert await web.write(1, "Still there?")


async def test_in_another_server_a_stream_ends_by_itself(project, monkeypatch):
    monkeypatch.setattr(asgi, "_STREAM_SECONDS", 0.05)
    project.is_mounted = True
    project.settings(f"channels: {json.dumps({'site': {'kind': 'web', **SIGNED_IN}})}")
    await project.open(ECHO % "Noted.")
    await post(project, bearer(sub="ann"), text="Hello")
    events = await project.http.get("/channels/site/events", headers=bearer(sub="ann"))
    assert events.text.startswith("retry: 0") and '"Hello"' in events.text


async def test_a_lost_announcement_is_caught_up_once(web, project, monkeypatch):
    monkeypatch.setattr(streams, "TICK_SECONDS", 0.02)
    await web.open()
    topics = project.agent.engine.topics
    monkeypatch.setattr(topics, "may_lose_messages", True)
    with monkeypatch.context() as losing:
        losing.setattr(topics, "send", lambda *_: None)
        await web.write(1, "a")
        await web.heard(1)
        await web.write(1, "b")
        assert await web.heard(2) == ["You said a", "You said b"]
    assert len((await web.tab()).events) == 1 + 4


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ("origins: [shop.example]", "is not an origin"),
        ("origins: ['https://shop.example/help']", "is not an origin"),
        ("color: null", "with the quotes"),
        ("authentication: {type: stripe, secret: x}", "cannot sign"),
        ("titel: Help", 'Did you mean "title"'),
    ],
)
def test_bad_settings_are_named(project, settings, problem):
    project.settings(f"channels: {{site: {{kind: web, {settings}}}}}")
    assert problem in project.problems()[0]


@pytest.mark.slow
async def test_the_chat_starter_serves_a_chat_page_beside_its_webhook(project, mock):
    (project.root / "headrace.yaml").unlink()
    starters.create(project.root, "chat")
    project.settings("channels:" + (project.root / "headrace.yaml").read_text().partition("channels:")[2])
    assert project.problems() == []
    mock.answer = lambda request: " | ".join(text for role, text, *_ in request.messages if role == "user")
    server = await project.serve()
    printed = [line.split() for line in server.log.read_text().splitlines() if "/channels/" in line]
    assert printed == [["Chat", f"{server.url}/channels/site"]]

    async def call(**body):
        return await server.http.post("/webhook/chat", json=body)

    async with WebVisitors() as web:
        web.server_url = server.url
        await asyncio.gather(web.write(1, "a"), web.write(2, "other"), call(user_id="u", message="x"))
        await web.heard(1)
        await web.write(1, "b")
        assert await web.heard(2) == ["a", "a | b"]
    assert (await call(user_id="u", message="y")).json() == {"response": "x | y"}
    assert (await call(message="Who am I?")).is_error
    customers = [each["id"] for each in (await server.api("GET", "/customers")).json()["items"]]
    visitor = next(id for id in customers if id.startswith("site:"))
    assert (await call(user_id=visitor, message="z")).json().get("response", "z") == "z"
    assert "agent> c | d" in (await project.command("chat", stdin="c\nd\n")).out
