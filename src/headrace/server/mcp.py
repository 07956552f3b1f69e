"""Exposes the flows that headrace.yaml names as MCP tools. No session is kept, so a restart drops no client."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from headrace.common import limits
from headrace.common.bodies import parse_body
from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.values import from_json, from_python, to_json, to_text
from headrace.config.value_schemas import SchemaValidator
from headrace.engine import operator
from headrace.engine.backend import Backend
from headrace.engine.log import Reply, Result
from headrace.engine.result_waiters import is_answered
from headrace.engine.trigger import AnyTrigger
from headrace.llm import signatures
from headrace.security.sealed_tokens import conceal
from headrace.web.asgi import Message, Send

log = logging.getLogger("headrace")
_VERSION = version("headrace")
_WAITS_FOR = {
    "approval": "an operator's approval",
    "confirmation": "the user to confirm it",
    "handover": "staff to hand the conversation back",
    "uncertain": "a person to say whether an action happened",
    "queued": "an earlier run of its session",
    "running": "the server to be back",
}


class FlowTool(NamedTuple):
    trigger: AnyTrigger
    tool: types.Tool


async def handle(engine: Backend, scope: Any, receive: Any, send: Any) -> None:
    abandoned: list[Awaitable[int]] = []

    async def list_tools(*_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[each.tool for each in _flow_tools(engine).values()])

    async def call_tool(_: Any, request: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return _answer(await _run(engine, request, abandoned))
        except HeadraceError as error:
            return types.CallToolResult(content=[types.TextContent(text=error.message)], is_error=True)

    server = Server("Headrace", version=_VERSION, on_list_tools=list_tools, on_call_tool=call_tool)
    # From protocol version 2026-07-28 on, a client cancels by disconnecting. When it streams, the SDK detects
    # that, and sends pings so that a proxy does not disconnect first. In older versions, a disconnect is no cancel.
    protocol_version = dict(scope["headers"]).get(b"mcp-protocol-version", b"").decode("latin-1")
    sessions = StreamableHTTPSessionManager(
        server,
        json_response=protocol_version not in MODERN_PROTOCOL_VERSIONS,
        stateless=True,
        max_request_body_size=limits.BODY_BYTES,
    )
    async with sessions.run():
        if sessions.json_response:
            await _with_keep_alive(partial(sessions.handle_request, scope, receive), send)
        else:
            await sessions.handle_request(scope, receive, send)
        for starting in abandoned:  # A server that is stopping never gets here, so its runs go on later.
            with suppress(HeadraceError):  # It has ended meanwhile.
                await operator.cancel(engine, await starting)


async def _with_keep_alive(answer: Callable[[Send], Awaitable[None]], send: Send) -> None:
    """A JSON answer has no pings. But JSON may start with spaces, so send those to keep a proxy from timing out."""
    has_begun = False

    async def pad() -> None:
        nonlocal has_begun
        await asyncio.sleep(limits.REPLY_SECONDS)
        has_begun = True
        headers = [(b"content-type", b"application/json"), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        while True:
            await send({"type": "http.response.body", "body": b" ", "more_body": True})
            await asyncio.sleep(limits.REPLY_SECONDS)

    async def send_answer(message: Message) -> None:
        padding.cancel()
        if not (has_begun and message["type"] == "http.response.start"):
            await send(message)

    padding = asyncio.create_task(pad())
    try:
        await answer(send_answer)
    finally:
        padding.cancel()


def _flow_tools(engine: Backend) -> dict[str, FlowTool]:
    tools: dict[str, FlowTool] = {}
    for each in engine.settings.mcp.flows:
        try:
            trigger = signatures.entry_trigger(engine.graph, each.flow)
        except HeadraceError as error:
            log.warning("mcp.flows in headrace.yaml: %s", error.message)
            continue
        spec = signatures.flow_spec(trigger)
        name = signatures.free_name(each.name or signatures.tool_name(each.flow), tools)
        schema, description = each.input_schema or spec.parameters, each.description or spec.description
        tools[name] = FlowTool(trigger, types.Tool(name=name, description=description, input_schema=schema))
    return tools


async def _run(
    engine: Backend, request: types.CallToolRequestParams, abandoned: list[Awaitable[int]]
) -> Result:
    tools = _flow_tools(engine)
    if request.name not in tools:
        hint = did_you_mean(request.name, tools)
        raise MCPError(types.INVALID_PARAMS, f'There is no tool "{request.name}".{hint}')
    trigger, tool = tools[request.name]
    arguments = from_python(request.arguments or {})
    if fault := SchemaValidator(tool.input_schema).first_error(arguments):
        raise HeadraceError("bad_arguments", f"The arguments are wrong. {fault}.")
    key = (request.meta or {}).get("headrace/idempotencyKey")
    starting = engine.background(
        engine.start_once(str(key) if key else None, trigger, trigger.as_input(arguments))
    )
    try:
        return await engine.result(await asyncio.shield(starting), is_answered)
    except asyncio.CancelledError:
        if not key:  # With an idempotency key, other calls may be waiting for the same run.
            abandoned.append(starting)
        raise


def _answer(run: Result) -> types.CallToolResult:
    """Some clients show a model only the text and others only the structure, so both hold the whole result."""
    text, is_error = conceal(_outcome(run))
    # Until a run has ended, its last output may be the request that started it.
    output = _body(run.reply) if run.reply else run.output if run.status in ("completed", "waiting") else None
    details = {"runId": run.id, "sessionId": run.session_id, "status": run.status, "response": run.response}
    structure = to_json(
        details
        | {
            "output": conceal(output),
            "note": None if text in (run.response, conceal(to_text(output))) else text,
        }
    )
    return types.CallToolResult(
        content=[types.TextContent(text=text), types.TextContent(text=structure.decode())],
        structured_content=from_json(structure, any_size=True),
        is_error=is_error,
    )


def _body(reply: Reply) -> Any:
    try:
        return parse_body(reply.body, to_text(reply.headers["content-type"]))
    except HeadraceError:  # The flow has run, so its answer must not become a failure.
        return reply.body


def _outcome(run: Result) -> tuple[str, bool]:
    """The result as text, and whether it is an error."""
    if run.status in _WAITS_FOR and not run.reply:
        wait = _WAITS_FOR[run.status]
        return f"Not done yet: run {run.id} waits for {wait}, and then goes on. Do not call again.", False
    if not run.reply and run.status not in ("completed", "waiting"):
        cause = f"failed: {run.error['message']}" if run.error else f"was {run.status}."
        return f"Run {run.id} {cause}", True
    text = to_text(_body(run.reply)) if run.reply else run.response or to_text(run.output)
    if run.status == "waiting":
        text += f'\n\n(To answer, call again with the sessionId "{run.session_id}".)'
    return text, bool(run.reply and run.reply.status >= 400)
