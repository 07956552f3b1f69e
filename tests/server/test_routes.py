"""A trigger that answers HTTP is one class, which the server has never heard of."""

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse

from headrace.engine.result_waiters import is_settled
from headrace.engine.trigger import TriggerSettings
from headrace.project.catalog import CATALOG
from headrace.web import asgi
from headrace.web.authentication import Authentication
from headrace.web.routes import HttpTrigger, Route

FLOW = """
    nodes: [{type: doorbell, name: site}, {type: say, name: hello, text: "Hello {{input.name}}"}]
    edges: [{source: site, target: hello}]
"""


class Doorbell(HttpTrigger[TriggerSettings]):
    type_name = "doorbell"

    def http_routes(self, engine):
        async def ring(scope, receive, send):
            request = Request(scope, receive)
            run = await engine.result(await engine.start_once(None, self, await request.json()), is_settled)
            seen = {"client": request.client.host, "isPublic": request.state.is_public}
            seen |= {"user": request.user and request.user.claims, **request.path_params}
            response = JSONResponse(seen | {"said": run.response, "cookies": request.cookies})
            response.set_cookie("a", "1")
            response.set_cookie("b", "2")
            await response(scope, receive, send)

        async def say_nothing(scope, receive, send):
            pass

        path, staff = f"/channels/{self.name}", Authentication(type="bearer", secret="the staff's secret")
        yield Route(f"{path}/:room", ("POST",), asgi.handler(ring), origins=["https://shop.example"])
        yield Route(f"{path}/staff", ("POST",), asgi.handler(ring), staff)
        yield Route(f"{path}/parts", ("GET",), asgi.handler(StreamingResponse(iter(["a", "b"]))))
        yield Route(f"{path}/broken", ("GET",), asgi.handler(say_nothing))
        yield Route("/api/runs", ("GET",), asgi.handler(JSONResponse("taken over")))


@pytest.fixture(autouse=True)
def doorbell(monkeypatch):
    monkeypatch.setitem(CATALOG._installed, "doorbell", Doorbell)
    monkeypatch.setattr(CATALOG, "_loaded", dict(CATALOG._loaded))


@pytest.mark.parametrize("is_mounted", [False, True])
async def test_an_asgi_route_gets_the_caller_and_sends_repeated_headers(project, is_mounted):
    project.is_mounted = is_mounted
    await project.open(FLOW)
    headers = [("x-forwarded-for", "203.0.113.7"), ("cookie", "x=1"), ("cookie", "y=2")]
    response = await project.http.post("/channels/site/hall", json={"name": "Al"}, headers=headers)
    assert response.json() == {
        "client": "203.0.113.7",
        "isPublic": True,
        "user": None,
        "room": "hall",
        "said": "Hello Al",
        "cookies": {"x": "1", "y": "2"},
    }
    assert [line[:3] for line in response.headers.get_list("set-cookie")] == ["a=1", "b=2"]
    assert (await project.http.get("/channels/site/parts")).text == "ab"

    assert (await project.http.post("/channels/site/staff", json={})).status_code == 401
    headers.append(("authorization", "Bearer the staff's secret"))
    staff = (await project.http.post("/channels/site/staff", json={"name": "Bo"}, headers=headers)).json()
    assert (staff["user"], staff["isPublic"]) == ({"type": "bearer"}, False)


async def test_a_route_opens_only_itself_to_its_origins(project):
    await project.open(FLOW)
    asking = {"origin": "https://shop.example", "access-control-request-method": "POST"}
    paths = ("/channels/site/hall", "/channels/site/staff", "/api/runs")
    assert [(await project.http.options(path, headers=asking)).status_code for path in paths] == [
        204,
        403,
        403,
    ]


async def test_routes_follow_deploys_and_never_replace_the_servers_own(project):
    agent = await project.open(FLOW)
    assert (await project.http.get("/api/runs")).status_code == 401
    assert (await project.http.get("/channels/site/broken")).status_code == 500
    project.flow(FLOW.replace("site", "shop"))
    await agent.deploy()
    answers = [await project.http.get(f"/channels/{name}/parts") for name in ("site", "shop")]
    assert [answer.status_code for answer in answers] == [404, 200]
