import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.common.errors import HeadraceError
from headrace.config.problems import errors_in
from headrace.project.folder import Project
from headrace.security import secrets as module
from headrace.security.keys import KeyStore
from headrace.security.secrets import HiddenValues, Secrets


def test_the_hidden_values_are_bounded_and_those_in_use_stay(monkeypatch):
    monkeypatch.setattr(module, "_MAX_HIDDEN", 10)
    hidden = HiddenValues()
    for number in range(100):
        hidden.add("the secret in use")
        hidden.add(f"secret-{number:03}")
    assert len(hidden.values) == 10
    assert hidden.scrub(["the secret in use", "secret-099"]) == ["[redacted]"] * 2


@given(st.text(min_size=8).filter(lambda text: "|" not in text and text not in "[redacted]"), st.text("|"))
def test_a_secret_is_removed_from_text_names_and_bytes(secret, around):
    hidden = HiddenValues()
    hidden.add(secret[:8])
    hidden.add(secret)
    text, clean = f"{around}{secret}|", f"{around}[redacted]|"
    assert hidden.scrub({text: [text, b"\xff" + text.encode(), 1]}) == {
        clean: [clean, b"\xff" + clean.encode(), 1]
    }


def test_nothing_may_read_the_master_key(tmp_path):
    for source in ("env", "secret"):
        with pytest.raises(HeadraceError, match="nothing may read it"):
            Secrets(KeyStore(tmp_path / "keys.json")).look_up(source, "HEADRACE_MASTER_KEY")


def flow(node):
    return f"""
        nodes: [{{type: trigger, name: start, sessionId: "${{env.SHOP}}-{{{{input}}}}"}}, {{name: it, {node}}}]
        edges: [{{source: start, target: it}}]
    """


async def test_variables_are_filled_in_any_template_and_never_in_what_came_with_the_run(
    project, mock, monkeypatch
):
    monkeypatch.setenv("SHOP", "Zoë's {{shop}}")
    monkeypatch.setenv("AUTHOR_NAME", "Ada")
    written, filled = '"${env.SHOP} ${env.AUTHOR_NAME} {{input}}"', "Zoë's {{shop}} Ada ${env.SHOP}"
    project.tools("@tool\ndef echo(text: str):\n    return {'text': text}")

    async def run(node):
        return await (await project.open(flow(node))).invoke("start", "${env.SHOP}")

    assert (await run(f"type: tool, toolName: echo, parameters: {{text: {written}}}")).output == {
        "text": filled
    }
    assert (await run(f"type: set, values: {{{written}: {written}}}")).output == {filled: filled}
    said = await run(f"type: say, text: {written}")
    assert (said.response, said.session_id) == (filled, "Zoë's {{shop}}-${env.SHOP}")
    await run(f"type: chatModel, prompt: {written}")
    assert mock.requests[0].messages[-1][1] == filled


@pytest.mark.parametrize("reference", ["${secret.PLAIN}", "${env.SHOP_API_KEY}", "${env.DATABASE_URL}"])
@pytest.mark.parametrize(
    "node",
    [
        "type: chatModel, prompt: %s",
        "type: say, text: %s",
        "type: set, memory: {a: [%s]}",
        "type: webhookResponse, body: {a: %s}",
        "type: webhookResponse, headers: {a: %s}",
        "type: httpRequest, url: 'http://shop.example', onceKey: %s",
    ],
)
def test_a_secret_where_it_would_be_shown_or_stored_is_a_check_error(project, monkeypatch, node, reference):
    monkeypatch.setenv("SHOP", "shop")
    monkeypatch.setenv("DATABASE_URL", "postgresql://ada:hunter2@db/shop")
    project.flow(flow(node % f'"a {reference}"'))
    [error] = errors_in(Project(project.root).check()[1])
    assert f"{reference} counts as a secret" in error.message


async def test_a_variable_that_is_not_set_is_reported_and_never_sent_as_text(project, mock, monkeypatch):
    monkeypatch.setenv("SHOP", "shop")
    agent = await project.open(flow('type: chatModel, prompt: "${env.ABSENT}"'))
    assert "ABSENT is not set" in project.problems()[0]
    assert ((await agent.invoke("start", "a")).error["code"], mock.requests) == ("missing_secret", [])
