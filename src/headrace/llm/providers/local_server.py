"""The process that downloads and runs a local model, and streams its replies as Chat Completions.

It writes one line of JSON to stdout: its port and key, or an error. It exits when stdin closes, which happens
however the parent process ends.
"""

import json
import os
import secrets
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars
from mistralrs import ChatCompletionRequest, CompletionRequest, Runner, ToolChoice, Which

from headrace.common.errors import HeadraceError
from headrace.llm.providers import local_decisions
from headrace.llm.providers.local_decisions import Json

_LONGEST_DECISION = 1000
"""In tokens."""
_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.safetensors", "*.jinja", "*.model", "*.txt"],
    "ignore_patterns": ["*/*"],
}


def find(model: str) -> str:
    """Return the model's folder, after downloading it if needed.

    A model that is already downloaded needs no network.
    """
    if (folder := Path(model).expanduser()).is_dir():
        return str(folder.resolve())
    with suppress(LocalEntryNotFoundError, ValueError):
        return str(snapshot_download(model, local_files_only=True, **_FILES))
    try:
        return str(snapshot_download(model, **_FILES))
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise HeadraceError(
            "model_config" if isinstance(error, ValueError | HfHubHTTPError) else "model_unavailable",
            f"It is not a folder, and the download failed ({cause}). "
            "Check the name, the network and the free disk space. A gated model also needs HF_TOKEN.",
        ) from None


def load(folder: str) -> Runner:
    try:
        return Runner(Which.Plain(model_id=folder), token_source="none")  # type: ignore[arg-type]
    except Exception as error:
        remedy = "It must be a chat model with safetensors weights."
        raise HeadraceError("model_config", f"{folder} could not be loaded ({error}). {remedy}") from None


def generate(runner: Any, body: Json) -> Iterator[Json]:
    """Yield the Chat Completions chunks that answer a request."""
    messages = [message | {"content": message.get("content") or ""} for message in body["messages"]]
    usage = Counter[str]()
    options = local_decisions.options_in(body)
    if options:
        call = local_decisions.decide(partial(_complete, runner, usage), messages, options)
        is_forced = body.get("tool_choice", "auto") != "auto"
        if call and (is_forced or call[0] != local_decisions.NO_ROUTE):
            yield _chunk(body, {}, [(call[0], json.dumps(call[1]))], "tool_calls", usage)
            return
        if is_forced:
            yield _chunk(body, {"content": "The conversation does not give them."}, [], "stop", usage)
            return
    tools = [json.dumps(tool) for tool in body.get("tools", ()) if tool["function"] not in options]
    grammar = None
    if output := body.get("response_format"):
        grammar = local_decisions.json_grammar(
            output.get("json_schema", {}).get("schema", {"type": "object"})
        )
    request = ChatCompletionRequest(
        messages,
        "default",
        stream=True,
        temperature=body.get("temperature"),
        max_tokens=body.get("max_tokens"),
        tool_schemas=tools or None,
        tool_choice=ToolChoice.Auto if tools else None,
        **_within(grammar),
    )
    written = ""
    for chunk in runner.send_chat_completion_request(request):
        delta = chunk.choices[0].delta
        written += delta.content or ""
        if delta.content and not grammar and local_decisions.is_looping(written):
            yield _chunk(body, {}, [], "stop", None)
            return
        calls = [(call.function.name, call.function.arguments) for call in delta.tool_calls or ()]
        text = {"content": delta.content, "reasoning_content": delta.reasoning_content}
        yield _chunk(
            body, text, calls, chunk.choices[0].finish_reason, chunk.usage and _add(usage, chunk.usage)
        )


def _complete(runner: Any, usage: Counter[str], prompt: str, grammar: str) -> str:
    request = CompletionRequest(
        prompt, "default", temperature=0, max_tokens=_LONGEST_DECISION, **_within(grammar)
    )
    reply = runner.send_completion_request(request)
    _add(usage, reply.usage)
    return str(reply.choices[0].text)


def _within(grammar: str | None) -> Json:
    return {"grammar": grammar, "grammar_type": "lark", "stop_seqs": [local_decisions.END]} if grammar else {}


def _add(usage: Counter[str], more: Any) -> Counter[str]:
    usage.update(
        {count: getattr(more, count) for count in ("prompt_tokens", "completion_tokens", "total_tokens")}
    )
    return usage


def _chunk(
    body: Json,
    text: Json,
    calls: list[tuple[str, str]],
    finish_reason: str | None,
    usage: Counter[str] | None,
) -> Json:
    tool_calls = [
        {"index": index, "id": secrets.token_hex(8), "function": {"name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(calls)
    ]
    choice = {"index": 0, "delta": text | {"tool_calls": tool_calls}, "finish_reason": finish_reason}
    return {"model": body["model"], "choices": [choice], "usage": usage}


def new_server(runner: Runner, key: str) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            if not secrets.compare_digest(self.headers.get("Authorization", ""), f"Bearer {key}"):
                return self.send_error(401)
            chunks = generate(runner, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            try:
                first = next(chunks)
            except ValueError as error:
                self.begin(400, "application/json")
                self.wfile.write(json.dumps({"error": {"message": str(error)}}).encode())
                return None
            self.begin(200, "text/event-stream")
            for chunk in chain([first], chunks):
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            self.wfile.write(b"data: [DONE]\n\n")
            return None

        def begin(self, status: int, content_type: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket.listen(1024)
    return server


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def main(model: str) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # mistral.rs logs to stdout and stderr, which belong to the parent, so both are sent to the null device.
    parent, nowhere = os.fdopen(os.dup(1), "w"), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        folder = find(model)
        os.dup2(nowhere, 2)
        key = secrets.token_urlsafe()
        server = new_server(load(folder), key)
    except HeadraceError as error:
        print(json.dumps({"code": error.code, "error": error.message}), file=parent, flush=True)
    else:
        print(json.dumps({"port": server.server_port, "key": key}), file=parent, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main(sys.argv[1])
