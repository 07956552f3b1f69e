"""Tokens that a flow fetches reach the servers that need them, and nothing that is stored or shown."""

import base64
import json

import jwt
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from headrace.security.token_detection import seal_in_text
from tests.conftest import Site

TOKEN = "Tk7Qz9Lm/a+b=="
COOKIE = "Ck4Wv8Rn%3D1"
SUBJECT = "Sj2Hx6Pd"
JWT = "eyJa.eyJb." + "c" * 43


@pytest.fixture
async def issuer():
    headers = [
        ("Set-Cookie", f"sid={COOKIE}; Expires=Wed, 21 Oct 2099 07:28:00 GMT; HttpOnly"),
        ("Set-Cookie", "lang=en; Path=/"),
        ("X-Subject-Token", SUBJECT),
    ]
    async with Site() as server:
        server.answer = lambda request: web.json_response(
            {"access_token": TOKEN, "expires_in": 60}, headers=headers
        )
        yield server


def request(name, url, **settings):
    return {"type": "httpRequest", "name": name, "url": url, "method": "POST", **settings}


def login(issuer, **settings):
    return request("login", f"{issuer.url}/oauth/token", **settings)


def script(name, code):
    return {"type": "function", "name": name, "code": code}


def chain(*nodes, trigger="trigger", edges=()):
    nodes = [{"type": trigger, "name": "start"}, *nodes]
    names = [node["name"] for node in nodes if all(node["name"] != edge["source"] for edge in edges)]
    links = [{"source": names[at - 1], "target": names[at]} for at in range(1, len(names))]
    return json.dumps({"nodes": nodes, "edges": [*links, *edges]})


def echo(site):
    def answer(_):
        arrival = site.received[-1]
        return web.json_response([arrival.path, dict(arrival.headers), arrival.body.decode()])

    site.answer = answer


async def assert_nothing_shows(project, run_id, *more):
    shown = [(await project.api("GET", f"/runs/{run_id}")).text, *map(str, more)]
    assert "sealed_" not in shown[0]
    stored = [path.read_bytes().decode("latin-1") for path in project.root.glob(".headrace/*.db*")]
    assert [part for part in (TOKEN[:8], COOKIE[:8], SUBJECT) if part in "".join(shown + stored)] == []


BEARER = {"Authorization": "Bearer {{login.body.access_token}}"}


async def test_tokens_can_be_sent_in_any_part_of_a_request_and_show_nowhere(project, issuer, site, caplog):
    echo(site)
    token = "{{login.body.access_token}}"
    headers = BEARER | {"X-Auth-Token": "{{login.headers['x-subject-token']}}", "Cookie": "{{login.cookies}}"}
    use = request(
        "use", f"{site.url}/{token}?a={token}", query={"b": token}, headers=headers, body={"c": [token]}
    )
    form = request(
        "form", site.url, headers={"Content-Type": "application/x-www-form-urlencoded"}, body=f"d={token}"
    )
    run = await (await project.open(chain(login(issuer), use, form))).invoke("start")
    first, second = site.received
    assert first.path.startswith("/Tk7Qz9Lm%2Fa%2Bb%3D%3D?")
    assert (first.query["a"], first.query["b"], json.loads(first.body)) == (TOKEN, TOKEN, {"c": [TOKEN]})
    assert [first.headers[name] for name in headers] == [f"Bearer {TOKEN}", SUBJECT, f"sid={COOKIE}; lang=en"]
    assert second.body == b"d=Tk7Qz9Lm%2Fa%2Bb%3D%3D"
    await assert_nothing_shows(project, run.id, run.output, caplog.text)


async def test_a_token_in_memory_or_a_variable_works_after_a_crash(project, issuer, site):
    keep = {"type": "set", "name": "keep", "memory": {"token": "{{input.body.access_token}}"}}
    project.flow(
        chain(login(issuer), keep, script("save", "global.set('t', msg.body.access_token); return msg"))
    )
    use = request("use", site.url, body=["{{memory.token}}", "{{input.token}}"])
    later = json.loads(
        chain(script("load", "return {token: global.get('t')}"), use).replace('"start"', '"later"')
    )
    both = json.loads((project.root / "flows/main.yaml").read_text())
    agent = await project.open(json.dumps({part: both[part] + later[part] for part in both}))
    await agent.invoke("start", {"sessionId": "ada"})
    run = await (await project.crash()).invoke("later", {"sessionId": "ada"})
    assert json.loads(site.received[0].body) == [TOKEN, TOKEN]
    await assert_nothing_shows(project, run.id)


async def test_a_token_that_another_master_key_sealed_is_not_sent(project, issuer, site, monkeypatch):
    gate = {"type": "approval", "name": "gate"}
    agent = await project.open(chain(login(issuer), gate, request("use", site.url, headers=BEARER)))
    run = await agent.invoke("start")
    monkeypatch.setenv("HEADRACE_MASTER_KEY", "another")
    agent = await project.open()
    await agent.decide((await project.api("GET", "/approvals")).json()["items"][0]["id"], True)
    assert ((await agent.result(run.id)).error["code"], site.received) == ("token_unreadable", [])


@pytest.mark.parametrize(
    ("code", "name", "value"),
    [
        ("msg.headers['set-cookie'].split(';')[0]", "Cookie", f"sid={COOKIE}"),
        ("msg.headers['set-cookie'].match(/sid=(\\w+)/)[1]", "X-Session", COOKIE),
        ("msg.headers['set-cookie']", "Cookie", f"sid={COOKIE}; lang=en"),
        ("'Bearer ' + JSON.parse(msg.body).access_token", "Authorization", f"Bearer {TOKEN}"),
        (
            "'Basic ' + Buffer.from('x:' + JSON.parse(msg.body).access_token).toString('base64')",
            "Authorization",
            "Basic " + base64.b64encode(f"x:{TOKEN}".encode()).decode(),
        ),
    ],
)
async def test_a_script_can_take_a_reply_apart(project, issuer, site, code, name, value):
    nodes = login(issuer, responseType="text"), script("cut", f"return {{value: {code}}}")
    agent = await project.open(chain(*nodes, request("use", site.url, headers={name: "{{input.value}}"})))
    run = await agent.invoke("start")
    assert site.received[0].headers[name] == value
    await assert_nothing_shows(project, run.id)


async def test_a_script_can_read_the_claims_of_a_jwt_and_compare_tokens(project, issuer, site):
    token = jwt.encode({"sub": "ada"}, "k" * 32)
    issuer.answer = lambda request: web.json_response({"id_token": token})
    claims = "{{JSON.parse(String.fromCharCode(...input.claims)).sub}}"
    read = script("read", "return {claims: Buffer.from(msg.body.id_token.split('.')[1], 'base64')}")
    body = [claims, "{{login.body.id_token}}", "{{login.body.id_token === again.body.id_token}}"]
    agent = await project.open(
        chain(login(issuer), login(issuer) | {"name": "again"}, read, request("use", site.url, body=body))
    )
    run = await agent.invoke("start")
    assert json.loads(site.received[0].body) == ["ada", token, True]
    assert token.rpartition(".")[2] not in (await project.api("GET", f"/runs/{run.id}")).text


async def test_a_cookie_that_a_login_sets_on_its_redirect_is_kept(project, site):
    site.answer = lambda request: (
        web.Response(status=302, headers={"location": "/home", "set-cookie": f"sid={COOKIE}; Path=/"})
        if request.path == "/login"
        else web.Response()
    )
    use = request("use", site.url, headers={"Cookie": "{{input.cookies}}"})
    await (await project.open(chain(request("login", f"{site.url}/login"), use))).invoke("start")
    assert [each.headers.get("cookie") for each in site.received] == [None, f"sid={COOKIE}", f"sid={COOKIE}"]


async def test_a_caller_cannot_steer_a_token_to_another_host(project, issuer, site):
    project.settings('network: {allow: ["127.0.0.1"]}')
    use = request("use", "{{start.url}}", headers=BEARER)
    agent = await project.open(chain(login(issuer), use))
    refused = await agent.invoke("start", {"url": site.url})
    assert (refused.status, refused.error["code"], site.received) == ("failed", "token_refused", [])
    assert (await agent.invoke("start", {"url": f"{issuer.url}/next"})).status == "completed"


@pytest.mark.parametrize("named_by", ["the issuer", "a script", "tokenHosts"])
async def test_a_computed_host_gets_a_token_if_the_author_or_the_issuer_named_it(
    project, issuer, site, named_by
):
    project.settings('network: {allow: ["127.0.0.1"]}')
    more = {"instance_url": site.url} if named_by == "the issuer" else {}
    issuer.answer = lambda request: web.json_response({"access_token": TOKEN, **more})
    code = f"return {{first: '{site.url}/1'}}" if named_by == "a script" else "return msg"
    use = request(
        "use", "{{start.url}}", headers=BEARER, tokenHosts=[site.address] * (named_by == "tokenHosts")
    )
    await (await project.open(chain(login(issuer), script("it", code), use))).invoke(
        "start", {"url": site.url}
    )
    assert site.received[0].headers["authorization"] == f"Bearer {TOKEN}"


async def test_a_reply_that_is_posted_on_whole_takes_no_session_along(project, issuer, site):
    body = {
        "reply": "{{login}}",
        "text": "It said {{login.body}}",
        "hook": {"status": "on", "headers": BEARER},
    }
    await (await project.open(chain(login(issuer), request("log", site.url, body=body)))).invoke("start")
    sent = json.loads(site.received[0].body)
    assert sent["reply"]["cookies"] == {"sid": "[redacted]", "lang": "[redacted]"}
    assert sent["reply"]["headers"]["x-subject-token"] == "[redacted]"
    assert sent["hook"]["headers"] == {"Authorization": f"Bearer {TOKEN}"}
    assert sent["text"] == 'It said {"access_token":"[redacted]","expires_in":60}'


async def test_an_error_that_repeats_a_token_holds_nothing_that_could_be_opened(project, issuer, site):
    site.answer = lambda request: web.Response(status=401, text=f"{TOKEN} has expired")
    use = request("use", site.url + "/{{login.body.access_token}}", headers=BEARER)
    run = await (await project.open(chain(login(issuer), use))).invoke("start")
    assert run.error["message"] == f"POST {site.url}/[redacted] answered 401: [redacted] has expired"


async def test_paging_cursors_and_ordinary_data_stay_usable(project, site):
    data = {"nextPageToken": "page-0002", "next_token": "page-0002", "token": "ETHEREUM", "user": "alexander"}
    headers = {"X-Next-Page-Token": "page/2", "WWW-Authenticate": "Basic", "Set-Cookie": "user=alexander"}
    site.answer = lambda request: web.json_response(data, headers=headers)
    query, cookie = {"after": "{{input.headers['x-next-page-token']}}"}, {"Cookie": "{{input.cookies}}"}
    agent = await project.open(
        chain(request("one", site.url), request("two", site.url, query=query, headers=cookie))
    )
    output = (await agent.invoke("start")).output
    assert (site.received[1].query["after"], output["body"]) == ("page/2", data)
    assert output["headers"]["www-authenticate"] == "Basic"


@pytest.mark.parametrize(
    ("text", "is_login", "expected"),
    [
        ('{"data": {"accessToken" : "a\\/b\\u003d1"}}', False, '{"data": {"accessToken" : "(a/b=1)"}}'),
        ('{"body": "{\\"refresh_token\\":\\"r1\\"}"}', False, '{"body": "{\\"refresh_token\\":\\"(r1)\\"}"}'),
        ("access_token=a%2B1&scope=repo", False, "access_token=(a+1)&scope=repo"),
        ("<r><s:sessionId>a&amp;1</s:sessionId></r>", True, "<r><s:sessionId>(a&1)</s:sessionId></r>"),
        (
            '{"token": "t1", "token_type": "bearer", "syncToken": "s1"}',
            True,
            '{"token": "(t1)", "token_type": "bearer", "syncToken": "s1"}',
        ),
        (
            f'{{"access": "{JWT}", "scope": "read-write"}}',
            True,
            f'{{"access": "({JWT})", "scope": "read-write"}}',
        ),
        ("a" * 20 + "==\n", True, "(" + "a" * 20 + "==)\n"),
        ('{"access_token": "string", "id_token": "An ID token", "api_token": null}', False, None),
        ('{"url": "https://files.example/a?X-Amz-Security-Token=a1&access_token=a1"}', False, None),
    ],
)
def test_where_tokens_are_found(text, is_login, expected):
    assert seal_in_text(text, lambda token: f"({token})", is_login=is_login) == (expected or text)


JSON = st.recursive(
    st.none() | st.text('a1"\\/: é'),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["access_token", "token", "a"]), inner),
    max_leaves=6,
)


@given(JSON, st.booleans())
def test_sealing_keeps_any_json_whole(value, is_login):
    sealed = seal_in_text(json.dumps(value), lambda token: f"({token})", is_login=is_login)
    assert json.loads(sealed.replace("(", "").replace(")", "")) == value
