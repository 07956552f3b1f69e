import pytest

from headrace.flow.diagram import mermaid
from headrace.project.folder import Project


def test_every_fault_is_reported_at_once_with_its_line(project):
    project.settings("memory: {tier: {type: string}}")
    project.tools("@tool\ndef lookup(order: str): ...")
    project.flow("""
        nodes:
          - {type: trigger, name: start}
          - {type: aiAgnet, name: a}
          - type: say
            name: b
            txet: Hello
          - {type: tool, name: c, toolName: lookpu}
          - {type: say, name: d, text: "{{sttart.name}} {memory.teir} {system.time}"}
          - {type: tool, name: e, toolName: lookup, parameters: {oder: 1}}
          - {type: junction, name: approve}
          - {type: junction, name: approve}
          - {type: jumpToNode, name: f, targetNodeId: aprove}
        edges:
          - {source: start, target: aprove}
          - {source: start, target: d, condition: "input.a ==== 1"}
    """)
    assert project.problems() == [
        'flows/main.yaml:3: unknown node type "aiAgnet". Did you mean "aiAgent"?',
        'flows/main.yaml:4: "b": "text" is required.',
        'flows/main.yaml:6: "b": unknown field "txet". Did you mean "text"?',
        'flows/main.yaml:7: "c": There is no tool "lookpu" in the tools folder. Did you mean "lookup"?',
        'flows/main.yaml:8: "d": "sttart" is neither a node nor a built-in name. Did you mean "start"?',
        'flows/main.yaml:8: warning: "d": memory has no field "teir". Did you mean "tier"?',
        'flows/main.yaml:8: "d": system has no field "time". It has currentTime, sessionId, runId.',
        'flows/main.yaml:9: "e": lookup has no argument "oder". Did you mean "order"?',
        'flows/main.yaml:11: the name "approve" is taken. Choose another.',
        'flows/main.yaml:12: "f": There is no node "aprove". Did you mean "approve"?',
        'flows/main.yaml:14: edge to "aprove": no such node. Did you mean "approve"?',
        'flows/main.yaml:15: condition: "input.a ==== 1" is not valid JavaScript '
        "(SyntaxError: unexpected token in expression: '=').",
    ]


@pytest.mark.parametrize(
    ("nodes", "edges", "told"),
    [
        ("{type: junction, name: a}", "", 'warning: "a": no trigger leads here'),
        ("{type: junction, name: a}", "start>a a>a", "the loop a > a never waits"),
        ("{type: say, name: a, text: x, canStayOnNode: true}", "start>a", "the loop a > a never waits"),
        ("{type: say, name: a, text: x, humanInTheLoop: true}", "start>a", "can lead nowhere"),
        (
            "{type: say, name: a, text: x, humanInTheLoop: true}, {type: merge, name: m}",
            "start>a start>m a>m",
            "between a fork and its merge",
        ),
        (
            "{type: junction, name: a}",
            "start>a {source:_start,_target:_a,_condition:_'true'}",
            "both stepForward",
        ),
        ("{type: junction, name: a}", "{source:_start,_target:_a,_port:_no}", 'no port "no"'),
        (
            "{type: junction, name: a}",
            "{source:_start,_target:_a,_type:_promptCondition}",
            'needs a "prompt"',
        ),
        ("{type: simpleMemory, name: a}", "a>start", 'Attach it with "type: memory"'),
        ("{type: aiAgent, name: a}", "start>a", '"prompt" is required'),
        ("{type: aiAgent, name: a, prompt: x, model: 'nobody:x'}", "start>a", "nobody"),
        ("{type: say, name: a, text: }", "start>a", "text: it is empty"),
        ("{type: delay, name: a, duration: soon}", "start>a", '"soon" is not a duration'),
        (
            "{type: webhookTrigger, name: a}, {type: webhookTrigger, name: b, path: a, method: ANY}",
            "",
            "belongs to",
        ),
        ("{type: webhookTrigger, name: a, authentication: bearer}", "", "needs a secret"),
        (
            "{type: webhookTrigger, name: w}, {type: aiAgent, name: a, prompt: x}, {type: simpleMemory, name: m}",
            "w>a {source:_m,_target:_a,_type:_memory}",
            "would share one history",
        ),
        (
            "{type: webhookTrigger, name: w}, {type: aiAgent, name: a, prompt: x}, "
            "{type: aiAgent, name: b, prompt: x}, {type: simpleMemory, name: m}",
            "w>a {source:_b,_target:_a,_type:_tool} {source:_m,_target:_b,_type:_memory}",
            "would share one history",
        ),
        ("{type: aiAgent, name: a, prompt: x, onceKey: k}", "start>a", "Put it on the tool"),
        ("{type: set, name: input, values: {a: '{{input.a}}'}}", "start>input", "nodes['input']"),
        (
            "{type: approval, name: ok}, {type: httpRequest, name: pay, method: POST, url: 'http://x'}",
            "start>ok ok>pay {source:_ok,_target:_pay,_port:_expired}",
            'warning: "pay": a route reaches it without the approval "ok"',
        ),
    ],
)
def test_each_fault_of_a_graph_is_found(project, nodes, edges, told):
    written = [
        "{{source: {}, target: {}}}".format(*edge.split(">")) if ">" in edge else edge.replace("_", " ")
        for edge in edges.split()
    ]
    project.flow(f"nodes: [{{type: trigger, name: start}}, {nodes}]\nedges: [{', '.join(written)}]")
    assert told in "\n".join(project.problems())


def test_no_model_anywhere_is_a_clear_error(project):
    project.write("headrace.yaml", "")
    project.flow("""
        nodes: [{type: trigger, name: start}, {type: promptNode, name: a}]
        edges: [{source: start, target: a, prompt: Always}]
    """)
    assert [problem.count("headrace.yaml") for problem in project.problems()] == [1, 1]


def test_a_misspelt_name_cannot_open_a_gate(project):
    project.tools('@tool(approval={"when": "amonut > 100"})\ndef pay(amount: int): ...')
    [problem] = project.problems()
    assert problem.startswith("tools/tools.py:3:")
    assert 'Did you mean "amount"' in problem


def test_beyond_loopback_a_webhook_must_state_its_authentication(project):
    project.flow(
        "nodes: [{type: webhookTrigger, name: a}, {type: webhookTrigger, name: b, authentication: none}]"
    )
    assert [problem.node for problem in Project(project.root, is_public=True).check()[1]] == ["a"]


def test_the_drawing_keeps_text_as_text(project):
    project.flow("""
        nodes: [{type: trigger, name: start}, {type: junction, name: a, displayName: 'A "b" <c>'}]
        edges: [{source: start, target: a, condition: input.a || input.b}]
    """)
    drawing = mermaid(Project(project.root).check()[0])
    assert 'n1["A #34;b#34; #60;c#62;"]' in drawing
    assert 'n0 -->|"input.a #124;#124; input.b"| n1' in drawing
