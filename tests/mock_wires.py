"""The wire formats of MockModels. Each reads a request, and writes an answer whole or as events."""

import base64
import json
import re
import struct
import zlib


def text_of(content):
    if isinstance(content, list):
        return "\n\n".join(part["text"] for part in content if part.get("text") and not part.get("thought"))
    return content or ""


def as_event(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def split_system(messages):
    system = [text for role, text in messages if role in ("system", "developer") and text]
    return "\n\n".join(system), [message for message in messages if message[0] not in ("system", "developer")]


class Wire:
    def __init__(self, answer, model, number):
        self.answer, self.model, self.id = answer, model, number
        self.read_in = 10 + answer.cached
        self.words = re.findall(r"\s*\S+\s*", answer.text)
        self.calls = [
            (
                f"c{number:06}{index:02}" if model.startswith("mistral-") else f"call_{number}_{index}",
                call.name,
                raw if isinstance(raw := call.arguments, str) else json.dumps(raw),
            )
            for index, call in enumerate(answer.calls)
        ]
        self.stop = "calls" if self.calls and answer.stop == "done" else answer.stop

    def fragments(self):
        """The first half of every call's arguments, then the second halves."""
        return [(index, halves(call[2])[half]) for half in (0, 1) for index, call in enumerate(self.calls)]


class Chat(Wire):
    @staticmethod
    def read(body):
        messages = [(message["role"], text_of(message.get("content"))) for message in body["messages"]]
        tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in body.get("tools", [])}
        return *split_system(messages), tools

    def envelope(self, kind, choice, last):
        body = {"id": f"chat_{self.id}", "object": kind, "created": 1, "model": self.model}
        if last:
            reasons = {"done": "stop", "calls": "tool_calls", "max_tokens": "length"}
            choice["finish_reason"] = reasons.get(self.stop, self.stop)
            body["usage"] = {
                "prompt_tokens": self.read_in,
                "completion_tokens": 5,
                "total_tokens": self.read_in + 5,
            }
            body["usage"]["prompt_tokens_details"] = {"cached_tokens": self.answer.cached}
            body["x_groq"] = (
                {"id": body["id"], "usage": body["usage"]} if self.model.endswith("-versatile") else None
            )
        # OpenRouter names the provider behind it, and Mistral always sends a reason.
        return body | {"provider": "Mock", "choices": [{"index": 0, "finish_reason": None, **choice}]}

    def whole(self):
        message = {"role": "assistant", "content": self.answer.text or None}
        if self.answer.thinking:
            message["reasoning_content"] = self.answer.thinking
        if self.calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for id, name, arguments in self.calls
            ]
        return self.envelope("chat.completion", {"message": message}, last=True)

    def events(self):
        deltas = [{"role": "assistant", "reasoning_content": self.answer.thinking or None}]
        deltas += [{"content": word} for word in self.words]
        for index, (id, name, _) in enumerate(self.calls):
            deltas.append(
                {
                    "tool_calls": [
                        {
                            "index": index,
                            "id": id,
                            "type": "function",
                            "function": {"name": name, "arguments": ""},
                        }
                    ]
                }
            )
        for index, fragment in self.fragments():
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": fragment}}]})
        if self.model.startswith("mistral-"):  # It sends each call whole.
            deltas = [delta for delta in deltas if "tool_calls" not in delta]
            deltas.append({"tool_calls": self.whole()["choices"][0]["message"].get("tool_calls")})
        for delta in [*deltas, {}]:
            yield self.envelope("chat.completion.chunk", {"delta": delta}, last=not delta)
        yield "[DONE]"


class Responses(Wire):
    @staticmethod
    def read(body):
        messages = [("system", body.get("instructions"))]
        for item in body["input"]:
            if "role" in item:
                messages.append((item["role"], text_of(item["content"])))
            elif item["type"] == "function_call_output":
                messages.append(("tool", text_of(item["output"])))
            elif item["type"] == "function_call" and messages[-1][0] != "assistant":
                messages.append(("assistant", ""))
        return *split_system(messages), {tool["name"]: tool["parameters"] for tool in body.get("tools", [])}

    def whole(self):
        answer, output = self.answer, []
        if answer.thinking or answer.signature:
            summary = [{"type": "summary_text", "text": answer.thinking}] if answer.thinking else []
            output.append(
                {
                    "type": "reasoning",
                    "id": f"rs_{self.id}",
                    "summary": summary,
                    "encrypted_content": answer.signature,
                }
            )
        if answer.text:
            content = [{"type": "output_text", "text": answer.text, "annotations": []}]
            output.append(
                {"type": "message", "id": f"msg_{self.id}", "role": "assistant", "content": content}
            )
        for id, name, arguments in self.calls:
            output.append(
                {
                    "type": "function_call",
                    "id": f"fc_{id}",
                    "call_id": id,
                    "name": name,
                    "arguments": arguments,
                }
            )
        reason = {"max_tokens": "max_output_tokens", "content_filter": "content_filter"}.get(self.stop)
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": 1,
            "model": self.model,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "usage": {
                "input_tokens": self.read_in,
                "input_tokens_details": {"cached_tokens": answer.cached},
                "output_tokens": 5,
                "total_tokens": self.read_in + 5,
            },
        }

    def events(self):
        for number, (kind, fields) in enumerate(self.steps(self.whole())):
            yield {"type": f"response.{kind}", "sequence_number": number, **fields}

    def steps(self, whole):
        output = whole["output"]
        start = {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        yield "created", {"response": whole | start}
        for index, item in enumerate(output):
            blank = {key: type(item[key])() for key in ("summary", "content", "arguments") if key in item}
            yield "output_item.added", {"output_index": index, "item": item | blank}
            at = {"output_index": index, "item_id": item["id"]}
            for part in item.get("summary", []):
                yield "reasoning_summary_part.added", at | {"summary_index": 0, "part": part}
            for word in self.words if item["type"] == "message" else []:
                yield "output_text.delta", at | {"content_index": 0, "delta": word}
            if item["type"] != "function_call":
                yield "output_item.done", {"output_index": index, "item": item}
        first = len(output) - len(self.calls)
        for index, fragment in self.fragments():
            at = {"output_index": first + index, "item_id": output[first + index]["id"]}
            yield "function_call_arguments.delta", at | {"delta": fragment}
        for index in range(first, len(output)):
            yield "output_item.done", {"output_index": index, "item": output[index]}
        yield whole["status"], {"response": whole}


class Anthropic(Wire):
    @staticmethod
    def read(body):
        messages = [("system", text_of(body.get("system")))]
        for message in body["messages"]:
            content = message["content"]
            results = [b for b in content if b["type"] == "tool_result"] if isinstance(content, list) else []
            messages += [("tool", text_of(result["content"])) for result in results]
            if text_of(content) or not results:
                messages.append((message["role"], text_of(content)))
        return *split_system(messages), {tool["name"]: tool["input_schema"] for tool in body.get("tools", [])}

    def envelope(self, content):
        reasons = {"done": "end_turn", "calls": "tool_use", "content_filter": "refusal"}
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": reasons.get(self.stop, self.stop),
            "usage": {"input_tokens": 10, "cache_read_input_tokens": self.answer.cached, "output_tokens": 5},
        }

    def blocks(self, text, arguments):
        answer = self.answer
        if answer.thinking or answer.signature:
            yield {"type": "thinking", "thinking": answer.thinking, "signature": answer.signature}
        if answer.text:
            yield {"type": "text", "text": text}
        for id, name, raw in self.calls:
            yield {"type": "tool_use", "id": id, "name": name, "input": arguments(raw)}

    def whole(self):
        return self.envelope(list(self.blocks(self.answer.text, json.loads)))

    def events(self):
        message, blocks = self.envelope([]), list(self.blocks("", lambda _: {}))
        yield {"type": "message_start", "message": message | {"stop_reason": None}}
        for index, block in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            for word in self.words if block["type"] == "text" else []:
                yield {
                    "type": "content_block_delta",
                    "index": index,
                    "delta": {"type": "text_delta", "text": word},
                }
        for index, fragment in self.fragments():
            delta = {"type": "input_json_delta", "partial_json": fragment}
            yield {
                "type": "content_block_delta",
                "index": len(blocks) - len(self.calls) + index,
                "delta": delta,
            }
        for index in range(len(blocks)):
            yield {"type": "content_block_stop", "index": index}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": message["stop_reason"]},
            "usage": message["usage"],
        }
        yield {"type": "message_stop"}


class Gemini(Wire):
    @staticmethod
    def read(body):
        messages = []
        for content in body["contents"]:
            results = [
                part["functionResponse"]["response"]
                for part in content["parts"]
                if "functionResponse" in part
            ]
            messages += [("tool", str(next(iter(result.values())))) for result in results]
            if text_of(content["parts"]) or not results:
                messages.append(
                    ("assistant" if content["role"] == "model" else "user", text_of(content["parts"]))
                )
        tools = {
            function["name"]: function.get("parametersJsonSchema", function.get("parameters_json_schema"))
            for tool in body.get("tools", [])
            for function in tool["functionDeclarations"]
        }
        return text_of(body.get("systemInstruction", {}).get("parts")), messages, tools

    def parts(self, texts):
        parts = [{"text": text} for text in texts if text]
        calls = [{"functionCall": {"name": name, "args": json.loads(raw)}} for _, name, raw in self.calls]
        if self.answer.signature:
            (calls or parts)[0]["thoughtSignature"] = base64.b64encode(
                self.answer.signature.encode()
            ).decode()
        thoughts = [{"text": self.answer.thinking, "thought": True}] if self.answer.thinking else []
        return thoughts + parts + calls

    def envelope(self, parts, last):
        candidate = {"content": {"role": "model", "parts": parts}}
        if last:
            reasons = {"max_tokens": "MAX_TOKENS", "content_filter": "SAFETY", "error": "OTHER"}
            candidate["finishReason"] = reasons.get(self.stop, "STOP")
        usage = {
            "promptTokenCount": self.read_in,
            "candidatesTokenCount": 5,
            "totalTokenCount": self.read_in + 5,
        }
        usage["cachedContentTokenCount"] = self.answer.cached
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": self.model}

    def whole(self):
        return self.envelope(self.parts([self.answer.text]), last=True)

    def events(self):
        for part in self.parts(self.words):
            yield self.envelope([part], last=False)
        yield self.envelope([], last=True)


class Bedrock(Wire):
    @staticmethod
    def read(body):
        messages = []
        for message in body["messages"]:
            results = [block["toolResult"] for block in message["content"] if "toolResult" in block]
            messages += [("tool", text_of(result["content"])) for result in results]
            if text_of(message["content"]) or not results:
                messages.append((message["role"], text_of(message["content"])))
        specs = [
            tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", []) if "toolSpec" in tool
        ]
        return (
            text_of(body.get("system")),
            messages,
            {spec["name"]: spec["inputSchema"]["json"] for spec in specs},
        )

    def ending(self):
        reasons = {"done": "end_turn", "calls": "tool_use", "content_filter": "content_filtered"}
        usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": self.read_in + 5}
        usage["cacheReadInputTokens"] = self.answer.cached
        return {"stopReason": reasons.get(self.stop, self.stop)}, {
            "usage": usage,
            "metrics": {"latencyMs": 1},
        }

    def whole(self):
        content = [{"text": self.answer.text}] if self.answer.text else []
        content += [
            {"toolUse": {"toolUseId": id, "name": name, "input": json.loads(raw)}}
            for id, name, raw in self.calls
        ]
        stop, metadata = self.ending()
        return {"output": {"message": {"role": "assistant", "content": content}}} | stop | metadata

    def events(self):
        yield "messageStart", {"role": "assistant"}
        for word in self.words:
            yield "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}}
        for index, (id, name, raw) in enumerate(self.calls, 1):
            at = {"contentBlockIndex": index}
            yield "contentBlockStart", at | {"start": {"toolUse": {"toolUseId": id, "name": name}}}
            for half in halves(raw):
                yield "contentBlockDelta", at | {"delta": {"toolUse": {"input": half}}}
            yield "contentBlockStop", at
        yield from zip(("messageStop", "metadata"), self.ending(), strict=True)

    def frames(self):
        """The events in AWS's binary event stream."""
        for kind, fields in self.events():
            headers = b"".join(
                struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name, 7, len(value), value)
                for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
            )
            payload = json.dumps(fields).encode()
            frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
            frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
            yield frame + struct.pack(">I", zlib.crc32(frame))
