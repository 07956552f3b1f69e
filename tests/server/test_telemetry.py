import json
import signal

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.mock_models import Call
from tests.processes import until

AGENT = """
    nodes:
      - {type: webhookTrigger, name: in}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}", tools: [look]}
      - {type: trigger, name: gated}
      - {type: approval, name: ok}
    edges: [{source: in, target: agent}, {source: gated, target: ok}]
"""


async def test_metrics_count_runs_tokens_and_what_waits(project):
    project.tools("@tool\ndef look(): ...")
    agent = await project.open(AGENT)
    for body in ({"message": "Hi"}, {"message": "Hi"}, {}):
        await project.http.post("/webhook/in", json=body)
    await agent.invoke("gated")
    families = text_string_to_metric_families((await project.http.get("/metrics")).text)
    found = {
        (each.name, each.labels.get("status")): each.value for family in families for each in family.samples
    }
    assert (
        found.items()
        >= {
            ("headrace_runs_total", "completed"): 2,
            ("headrace_runs_total", "failed"): 1,
            ("headrace_tokens_total", "completed"): 30,
            ("headrace_run_seconds_count", "completed"): 2,
            ("headrace_unfinished_runs", "approval"): 1,
            ("headrace_storage_up", None): 1,
        }.items()
    )


async def test_spans_reach_an_otlp_collector_and_logs_are_json(project, mock, site, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", site.url)
    project.tools("@tool\ndef look(): raise KeyError('gone')")
    project.flow(AGENT)
    mock.script(Call("look"))
    server = await project.serve()
    parent = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    await server.http.post("/webhook/in", json={"message": "private words"}, headers=parent)
    server.process.send_signal(signal.SIGTERM)
    await server.process.wait()

    exports = [ExportTraceServiceRequest.FromString(arrival.body) for arrival in site.received]
    spans = {span.name: span for export in exports for span in export.resource_spans[0].scope_spans[0].spans}
    assert set(spans) == {
        "invoke_workflow main",
        "in",
        "invoke_agent agent",
        "chat test",
        "execute_tool look",
    }
    assert {span.trace_id.hex() for span in spans.values()} == {"ab" * 16}
    assert spans["chat test"].parent_span_id == spans["invoke_agent agent"].span_id
    assert {each.key: each.value.int_value for each in spans["chat test"].attributes}[
        "gen_ai.usage.input_tokens"
    ] == 10
    assert "tool_error" in str(spans["execute_tool look"].attributes)
    assert "private words" not in str(exports)

    [entry] = [json.loads(line) for line in server.log.read_text().splitlines() if line.startswith("{")]
    assert (entry["level"], "KeyError" in entry["traceback"]) == ("warning", True)


async def test_reload_deploys_a_saved_flow(project):
    project.flow("nodes: [{type: webhookTrigger, name: old}]")
    server = await project.serve("--reload")
    project.flow("nodes: [{type: webhookTrigger, name: new}]")

    async def is_live():
        return (await server.http.post("/webhook/new")).status_code == 200

    await until(is_live)
    assert (await server.http.post("/webhook/old")).status_code == 404
