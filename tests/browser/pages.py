"""Pages for a browser, and a script for the model that drives it."""

import inspect
import json
import re

from aiohttp import web

from tests.mock_models import Call


def serve(site, pages):
    """Each page is HTML or a function of the request, under a path or under "POST path"."""

    async def answer(request):
        page = pages.get(f"{request.method} {request.path}", pages.get(request.path))
        page = page(request) if callable(page) else page
        page = await page if inspect.isawaitable(page) else page
        if isinstance(page, str):
            return web.Response(text=f"<!doctype html>{page}", content_type="text/html")
        return web.Response(status=404) if page is None else page

    site.answer = answer


def redirect(location, **cookies):
    response = web.Response(status=303, headers={"location": location})
    for name, value in cookies.items():
        response.set_cookie(name, value)
    return response


def posts(site):
    return [(each.path, each.body.decode()) for each in site.received if each.method == "POST"]


def task(url, settings=""):
    return f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: browserTask, name: browse, prompt: Do it., startUrl: "{url}", {settings}}}
        edges: [{{source: start, target: browse}}]
    """


def told(request):
    """What the model has just been told."""
    return request.messages[-1][1]


def on(name, element, **arguments):
    """A call on the element whose line in the latest page holds this text."""

    def call(page):
        found = re.search(
            rf"{re.escape(element)}.*?\[ref=(\w+)\]|\[ref=(\w+)\].*: {re.escape(element)}", page
        )
        assert found, f"{element} is not in {page}"
        return Call(name, {"ref": found[1] or found[2], **arguments})

    return call


def click(element):
    return on("click", element)


def fill(element, text):
    return on("type", element, text=text)


def drive(mock, *replies):
    """Each reply is a call or a list of calls. Then the model answers with all that it sees, as its result.

    It goes by the length of the dialogue, so a call that is repeated after a restart gets the same reply.
    """

    def answer(request):
        number = sum(role == "assistant" for role, _ in request.messages)
        page = next(text for _, text in reversed(request.messages) if "# Page" in text)
        reply = replies[number] if number < len(replies) else told(request)
        if isinstance(reply, str | dict):
            return reply if isinstance(reply, str) else json.dumps(reply)
        return [
            each(page) if callable(each) else each for each in (reply if isinstance(reply, list) else [reply])
        ]

    mock.answer = answer
