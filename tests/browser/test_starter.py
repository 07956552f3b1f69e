import re
import shutil

from headrace import starters
from headrace.testing import scenarios
from tests.browser.pages import click, drive, fill, on, told


async def test_the_starter_fills_in_its_own_form_and_the_run_becomes_a_scenario(project, mock):
    shutil.rmtree(project.root)
    starters.create(project.root, "browser")
    project.settings("network: {allow: [127.0.0.1]}")
    message = {"name": "Ada <3", "email": "ada@example.org", "message": "Can I visit on Sunday?"}
    fields = [fill(f'"{name.title()}"', text) for name, text in message.items()]
    drive(mock, [*fields, on("select", '"Topic"', options=["Visits"]), click('"Send"')])
    scripted = mock.answer

    def answer(request):
        reference = re.search(r"Your reference is (\w+)", told(request))
        return f'{{"reference": "{reference[1]}"}}' if reference else scripted(request)

    mock.answer = answer
    server = await project.serve()
    reference = (await server.http.post("/webhook/contact", json=message)).json()["reference"]
    submission = (await server.api("GET", f"/runs/{reference}")).json()
    assert submission["input"]["body"] == message | {"topic": "Visits"}

    [run] = (await server.api("GET", "/runs", flow="contact")).json()["items"]
    assert (await project.command("runs", "to-test", run["id"])).code == 0
    await server.kill()
    assert [await scenario.failure() for scenario in scenarios(project.root)] == [None, None]
