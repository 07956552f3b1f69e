"""`format` holds wherever a project declares a JSON Schema."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.common.errors import HeadraceError
from headrace.config.value_schemas import MemorySchema, SchemaValidator
from tests.llm import flows
from tests.mock_models import Call

FORMATS = {
    "date": (["2024-02-29"], ["31/31/2026", "2026-02-30", "20260101"]),
    "date-time": (["2026-01-01T09:30:00+02:00"], ["2026-01-01", "2026-01-01T25:00:00Z"]),
    "time": (["09:30:00Z"], ["25:00:00Z", "noon"]),
    "duration": (["PT1H30M"], ["90 minutes", "P1e9999999999999999999D"]),
    "email": (
        ["A.b+c@Example.com", '"a b"@c.de', "a@[127.0.0.1]"],
        ["nope", "a@", "@b.c", "a b@c.de", "a@b@c"],
    ),
    "idn-email": (["jörg@Müller.de"], ["jörg"]),
    "hostname": (["Shop.example.com", "localhost"], ["a b", "-a.de", "müller.de", ""]),
    "idn-hostname": (["müller.de"], ["a..b"]),
    "ipv4": (["10.0.0.1"], ["10.0.0.256"]),
    "ipv6": (["::1"], ["10.0.0.1"]),
    "uri": (["https://example.com/a?b=c"], ["example.com", "https://a b"]),
    "uri-reference": (["../a"], ["a b"]),
    "iri": (["https://müller.de/ü"], ["müller"]),
    "iri-reference": (["ü/a"], ["ü a"]),
    "uri-template": (["/a/{b}"], ["/a/{b"]),
    "uuid": (["123e4567-e89b-12d3-a456-426614174000"], ["123e4567"]),
    "json-pointer": (["/a/0"], ["a"]),
    "regex": (["a+"], ["(", "a{99999999999999999999}"]),
}


@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
@pytest.mark.parametrize("name", FORMATS)
def test_each_format(name, dialect):
    shape, (good, bad) = SchemaValidator({"format": name, **dialect}), FORMATS[name]
    assert [value for value in (*good, *bad, 5, None) if shape.first_error(value)] == bad


@pytest.mark.parametrize("name", ["date-time", "email", "uri"])
def test_a_final_newline_does_not_pass(name):
    assert SchemaValidator({"format": name}).first_error(f"{FORMATS[name][0][0]}\n")


@given(st.sampled_from(list(FORMATS)), st.text("PT1e.@[]:/{}%-ü\ud800 ", max_size=12))
def test_any_text_gets_a_verdict(name, text):
    fault = SchemaValidator({"format": name}).first_error(text)
    assert fault is None or name in fault


def test_a_format_that_is_not_standard_is_only_a_label():
    assert SchemaValidator({"format": "order-number"}).first_error("anything") is None


def test_memory():
    with pytest.raises(HeadraceError, match="such as 2026-12-31"):
        MemorySchema({"due": {"type": "string", "format": "date"}}).check({"due": "31/31/2026"})


async def test_a_wrong_value_is_corrected_or_never_posted(project, mock, site):
    schema = "{type: object, properties: {day: {type: string, format: date}}}"
    await project.open(f"""
        nodes:
          - {{type: webhookTrigger, name: hook, path: chat}}
          - {{type: chatModel, name: bot, prompt: When, outputSchema: {schema}}}
          - {{type: httpRequest, name: book, method: POST, url: "{site.url}", body: "{{{{bot.data}}}}"}}
        edges: [{{source: hook, target: bot}}, {{source: bot, target: book}}]
    """)
    mock.script(*['{"day": "31/31/2026"}'] * 3, '{"day": "2026-12-31"}')
    assert [(await flows.say(project, "Hi")).status_code for _ in range(2)] == [500, 200]
    assert [arrival.body for arrival in site.received] == [b'{"day":"2026-12-31"}']


async def test_a_tools_arguments(project, mock, site):
    schema = "{type: object, properties: {to: {type: string, format: email}}}"
    await project.open(f"""
        nodes:
          - {{type: webhookTrigger, name: hook, path: chat}}
          - {{type: aiAgent, name: bot, prompt: Write}}
          - {{type: httpRequest, name: mail, method: POST, url: "{site.url}", inputSchema: {schema}}}
        edges: [{{source: hook, target: bot}}, {{source: mail, target: bot, type: tool}}]
    """)
    mock.script(Call("mail", {"to": "nope"}))
    await flows.say(project, "Hi")
    assert not site.received and "is not a 'email'" in mock.requests[1].messages[-1][1]
