"""A visitor whose stream is on one server, while another takes their messages and answers them."""

import pytest

from headrace.server.http import serving
from tests.channels.test_web import AGENT
from tests.channels.web import WebVisitors
from tests.processes import until


@pytest.mark.slow
async def test_a_stream_on_another_server_gets_every_message_though_announcements_are_lost(
    project, mock, monkeypatch
):
    mock.answer = lambda request: "One two three."
    project.settings("channels: {site: {kind: web}}")
    first = await project.open(AGENT)
    second = await project.join(serversWork=False)
    with serving.listen("127.0.0.1", 0) as listener:
        async with (
            serving.accepting(second.asgi.handle, listener, grace=0),
            WebVisitors() as writer,
            WebVisitors() as reader,
        ):
            writer.server_url, reader.server_url = (
                f"http://127.0.0.1:{project.port}",
                serving.url_of(listener),
            )
            tab = reader.open_tab((await writer.tab()).headers)
            await until(lambda: tab.connections)
            await writer.write(1, "a")
            await until(lambda: len(tab.messages) == 2, 60)
            assert "".join(each["text"] for each in tab.events if each["type"] == "token") == "One two three."

            send = first.engine.topics.send
            monkeypatch.setattr(
                first.engine.topics,
                "send",
                lambda topic, *values: topic.startswith("chat ") or send(topic, *values),
            )
            await writer.write(1, "b")
            await until(lambda: len(tab.messages) == 4, 60)
    assert [each["text"] for each in tab.conversation] == ["a", "One two three.", "b", "One two three."]
    assert (tab.connections, [each["type"] for each in tab.events].count("message")) == (1, 4)
