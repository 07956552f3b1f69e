import pytest
from aiohttp import web

from tests.importers.conftest import node
from tests.security.test_tokens import COOKIE, assert_nothing_shows


@pytest.mark.parametrize(
    ("cookie", "sent"),
    [
        ("msg.headers['set-cookie'][1].split(';')[0]", f"sid={COOKIE}"),
        ("msg.headers['set-cookie']", f"lang=en; sid={COOKIE}"),
    ],
)
async def test_set_cookie_is_a_list_as_in_node_red(project, imported, site, cookie, sent):
    cookies = ("lang=en; Expires=Wed, 21 Oct 2099 07:28:00 GMT", f"sid={COOKIE}; Path=/; Secure")
    site.answer = lambda request: web.Response(headers=[("Set-Cookie", each) for each in cookies])
    imported(
        [
            node("go", "inject", "login"),
            node("login", "http request", "keep", url=site.url),
            node("keep", "function", "use", func=f"return {{headers: {{cookie: {cookie}}}}}"),
            node("use", "http request", url=site.url),
        ]
    )
    run = await (await project.open()).invoke("go")
    assert site.received[1].headers["cookie"] == sent
    await assert_nothing_shows(project, run.id)
