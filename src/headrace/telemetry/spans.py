"""Writes each run that ends as OpenTelemetry spans, in the GenAI conventions. They hold no prompt or payload."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from opentelemetry import trace as otel
from opentelemetry.propagate import extract

from headrace.common.errors import HeadraceError
from headrace.common.extras import require_extra
from headrace.engine import trace
from headrace.engine.backend import Backend
from headrace.engine.log import Entry, Record, Result
from headrace.engine.run import Run
from headrace.llm.agent_loop import models

if TYPE_CHECKING:
    from opentelemetry.context import Context

    from headrace.runtime import Agent

_PROVIDER_NAMES = {"gemini": "gcp.gemini", "azure": "azure.ai.openai"}


def export_spans(agent: "Agent", provider: otel.TracerProvider | None = None) -> None:
    """Export the agent's runs as spans to this provider, or else to the global one."""
    tracer = otel.get_tracer("headrace", tracer_provider=provider)
    agent.engine.observers.append(_Spans(agent.engine, tracer).observe)


@contextmanager
def exporting_by_otlp(agent: "Agent") -> Iterator[None]:
    """Export spans by OTLP, as configured by OpenTelemetry's own environment variables."""
    require_extra("otel", "The OTLP endpoint that is set", "opentelemetry.exporter.otlp.proto.http")
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(
        resource=Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "headrace")})
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    export_spans(agent, provider)
    try:
        yield
    finally:
        provider.shutdown()


class _Spans:
    def __init__(self, engine: Backend, tracer: otel.Tracer) -> None:
        self._engine = engine
        self._tracer = tracer

    def observe(self, run: Run, result: Result) -> None:
        if not result.has_ended:
            return
        run = run.with_log()
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": result.flow,
            "headrace.run.id": result.id,
            "headrace.run.status": result.status,
            **({"gen_ai.conversation.id": result.session_id} if run.has_named_session else {}),
        }
        caller = extract(run.input["headers"]) if run.trigger.emits_request else None
        times = (run.arrived, self._engine.clock.now())
        root = self._span(f"invoke_workflow {result.flow}", caller, times, attributes, result.error)
        steps = {}
        for entry in map(Entry._make, run.entries):
            if entry.kind == "step":
                steps[entry.key] = self._step(run, entry, root)
        for effect in trace.effects([Record(*record) for record in run.records]):
            self._effect(effect, steps.get(effect["step"], root))

    def _step(self, run: Run, entry: Entry, parent: "Context") -> "Context":
        node = run.graph.nodes[entry.node]
        name, attributes = node.name, {"headrace.node.type": node.type_name}
        if "tool" in node.handles:
            name = f"invoke_agent {node.name}"
            attributes |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": node.name}
        return self._span(
            name, parent, (entry.started, entry.ended), attributes, (entry.note or {}).get("error")
        )

    def _effect(self, effect: Mapping[str, Any], parent: "Context") -> None:
        name, kind = f"{effect['kind']} {effect['name']}", otel.SpanKind.CLIENT
        attributes: dict[str, Any] = {}
        if effect["kind"] == "model":
            try:
                provider, model = self._engine.service(models).resolve(_answering_model(effect))
            except HeadraceError:  # The call itself has failed for this reason, or the name is a secret.
                provider, model = "unknown", effect["name"]
            name, attributes = f"chat {model}", _of_model_call(provider, model, effect)
        elif effect["kind"] == "tool":
            name, kind = f"execute_tool {effect['name']}", otel.SpanKind.INTERNAL
            attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": effect["name"]}
        started = datetime.fromisoformat(effect["startedAt"]).timestamp()
        self._span(
            name, parent, (started, started + effect.get("seconds", 0)), attributes, effect.get("error"), kind
        )

    def _span(
        self,
        name: str,
        parent: "Context | None",
        times: tuple[float, float],
        attributes: dict[str, Any],
        error: Mapping[str, Any] | None,
        kind: otel.SpanKind = otel.SpanKind.INTERNAL,
    ) -> "Context":
        span = self._tracer.start_span(name, parent, kind, attributes, start_time=int(times[0] * 1e9))
        if error:
            span.set_attribute("error.type", error["code"])
            span.set_status(otel.StatusCode.ERROR)
        span.end(int(times[1] * 1e9))
        return otel.set_span_in_context(span)


def _answering_model(effect: Mapping[str, Any]) -> str:
    tried = (effect.get("result") or {}).get("tried")
    return str(tried[-1]["model"] if tried else effect["name"])


def _of_model_call(provider: str, model: str, effect: Mapping[str, Any]) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
        "gen_ai.request.model": model,
    }
    if reply := effect.get("result"):
        attributes["gen_ai.response.model"] = reply["model"]
        attributes["gen_ai.response.finish_reasons"] = [reply["stop_reason"]]
        if "cost" in reply:
            attributes["headrace.cost.usd"] = reply["cost"]
    if usage := (reply or effect.get("error") or {}).get("usage"):
        attributes["gen_ai.usage.input_tokens"] = usage["prompt_tokens"]
        attributes["gen_ai.usage.output_tokens"] = usage["completion_tokens"]
        if cached := usage.get("cached_tokens"):
            attributes["gen_ai.usage.cache_read.input_tokens"] = cached
        if usage.get("estimated"):
            attributes["headrace.usage.estimated"] = True
    return attributes
