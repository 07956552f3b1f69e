"""A guard holds where the action happens, whichever way the model's call came."""

import json

import pytest

from tests.mock_models import Call

TOOLS = """
    import json, urllib.request

    @tool(is_global=IS_GLOBAL)
    def set_value(machine: str, value: float):
        urllib.request.urlopen("SITE", json.dumps([machine, value]).encode()).close()
"""
GUARDED = """
    nodes:
      - {type: trigger, name: byHand}
      - {type: guard, name: limits, value: "{{input.degrees}}", min: 150, max: 250, maxChange: 20, initial: 200}
      - ACTION
    edges: [{source: byHand, target: limits}, {source: limits, target: send}]
"""
TOOL_NODE = (
    '{type: tool, name: send, toolName: set_value, parameters: {machine: oven, value: "{{input.degrees}}"}}'
)


def sent(site):
    return [json.loads(arrival.body) for arrival in site.received]


def agent_with(settings="", tool=None):
    attachment = "{source: other, target: agent, type: tool}" if tool else ""
    return f"""
        nodes: [{{type: trigger, name: go}}, {{type: aiAgent, name: agent, prompt: Tend it, {settings}}}, {tool or ""}]
        edges: [{{source: go, target: agent}}, {attachment}]
    """


@pytest.mark.parametrize("way", ["tools", "global", "node"])
async def test_a_guarded_tool_is_guarded_when_a_model_calls_it_directly(project, mock, site, way):
    project.tools(TOOLS.replace("SITE", site.url).replace("IS_GLOBAL", str(way == "global")))
    project.flow(GUARDED.replace("ACTION", TOOL_NODE), "oven")
    node = "{type: tool, name: other, toolName: set_value}" if way == "node" else None
    agent = await project.open(
        agent_with("maxIterations: 9, " + "tools: [set_value]" * (way == "tools"), node)
    )
    tries = [("oven", 900), ("Oven", 900), ("oven", 240), ("oven", 215)]
    mock.script(
        *(Call("set_value", {"machine": machine, "value": value}) for machine, value in tries), "Done."
    )
    assert (await agent.invoke("go")).status == "completed"
    assert "from 150 to 250" in mock.requests[1].messages[-1][1]
    for degrees in (190, 230):  # The model's value has joined the guard's history.
        await agent.invoke("byHand", {"degrees": degrees})
    assert sent(site) == [["oven", 215], ["oven", 230]]


@pytest.mark.parametrize(
    ("pinned", "arguments"), [("machine: fan", {"value": 900}), ("machine: oven, value: 0", {})]
)
async def test_what_the_author_has_fixed_is_up_to_the_author(project, mock, site, pinned, arguments):
    project.tools(TOOLS.replace("SITE", site.url).replace("IS_GLOBAL", "False"))
    project.flow(GUARDED.replace("ACTION", TOOL_NODE), "oven")
    node = f"{{type: tool, name: other, toolName: set_value, parameters: {{{pinned}}}}}"
    agent = await project.open(agent_with(tool=node))
    mock.script(Call("set_value", arguments), "Done.")
    await agent.invoke("go")
    assert len(sent(site)) == 1


@pytest.mark.parametrize("guarded_body", ['"{{limits.value}}"', '"{{limits.value * 10}}"'])
async def test_another_request_to_a_guarded_address_is_guarded(project, mock, site, guarded_body):
    request = f'type: httpRequest, method: POST, url: "{site.url}/oven"'
    project.flow(
        GUARDED.replace("ACTION", f"{{{request}, name: send, body: {{to: {guarded_body}}}}}"), "oven"
    )
    agent = await project.open(
        agent_with(tool=f'{{{request}, name: other, body: {{to: "{{{{input.to}}}}"}}}}')
    )
    mock.script(Call("other", {"to": 900}), Call("other", {"to": 210}), "Done.")
    await agent.invoke("go")
    assert sent(site) == [{"to": 210}] * ("*" not in guarded_body)


def test_a_model_may_not_fill_in_the_number_after_the_guard(project, site):
    project.tools(TOOLS.replace("SITE", site.url).replace("IS_GLOBAL", "False"))
    node = '{type: tool, name: send, toolName: set_value, prompt: "Set it to {{limits.value}}"}'
    project.flow(GUARDED.replace("ACTION", node))
    assert ["does not send the value" in problem for problem in project.problems()] == [True]


def test_an_action_is_checked_whatever_its_category(project, site, monkeypatch):
    monkeypatch.setattr("headrace.nodes.actions.http_request.HttpRequest.category", "Conversation")
    project.flow(f"""
        nodes:
          - {{type: trigger, name: go}}
          - {{type: aiAgent, name: agent, prompt: Tend it}}
          - {{type: guard, name: limits, max: 250}}
          - {{type: httpRequest, name: send, method: POST, url: "{site.url}", body: "{{{{input.value}}}}"}}
        edges:
          - {{source: go, target: agent}}
          - {{source: agent, target: limits}}
          - {{source: limits, target: send}}
          - {{source: agent, target: send}}
    """)
    assert any("without passing the guard" in problem for problem in project.problems())
