"""What each provider refuses with a 400, by its documentation or by pydantic-ai's notes on it.

The wire format and the model's name tell which provider is meant. Each rule yields its reasons.
"""

import json
import re
from itertools import pairwise

from tests.mock_wires import Anthropic, Bedrock, Chat, Gemini, Responses

_WEB_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_REASONING_GPT = re.compile(r"o\d|gpt-5(-|$)|gpt-5\.[5-9]|gpt-[6-9]")
_CLAUDE_WITHOUT_SAMPLING = re.compile(r"claude-(opus-4-[78]|(opus|sonnet|haiku|fable)-5)")
_CLAUDE_THAT_BINDS = re.compile(r"claude-((opus|sonnet|haiku)-5-[56]|fable-5-[12])")


def objects(value):
    """Every object in a JSON value."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from objects(each)


class Refusals:
    def __init__(self):
        self._bound_to = {}

    def reason(self, wire, model, request):
        rule = {Chat: chat, Responses: responses, Anthropic: anthropic, Gemini: gemini, Bedrock: bedrock}[
            wire
        ]
        longest = 128 if wire in (Anthropic, Gemini) else 64
        reasons = [
            *(
                f"Invalid tool name: {n}"
                for n in request.tools
                if not re.fullmatch(rf"[\w-]{{1,{longest}}}", n, re.A)
            ),
            *rule(model, request.body),
            *(
                self._stale_thoughts(request.body)
                if wire is Anthropic and _CLAUDE_THAT_BINDS.match(model)
                else ()
            ),
        ]
        return reasons[0] if reasons else None

    def bind(self, signature, body):
        if signature:
            self._bound_to[signature] = _prefix(body, len(body["messages"]))

    def _stale_thoughts(self, body):
        if body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block":
            return
        for place, message in enumerate(body["messages"]):
            for block in objects(message["content"]):
                if block.get("signature") in self._bound_to and self._bound_to[block["signature"]] != _prefix(
                    body, place
                ):
                    yield "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def _prefix(body, length):
    system, messages, tools = Anthropic.read(body | {"messages": body["messages"][:length]})
    return system, messages, tools


def _paired(asked, answered):
    if sorted(asked) != sorted(answered):
        yield f"Each tool call needs exactly one result: {asked} were answered by {answered}."


def _strict(holder):
    for part in objects(holder.get("schema") or holder.get("parameters")) if holder.get("strict") else ():
        if part.get("type") == "object" and (
            part.get("additionalProperties") is not False
            or set(part.get("required", ())) != set(part.get("properties", ()))
        ):
            yield "Invalid schema: every key must be in 'required', and 'additionalProperties' must be false."


def _openai(model, body, effort):
    if _REASONING_GPT.match(model) and effort != "none" and body.get("temperature", 1) != 1:
        yield "Unsupported parameter: 'temperature' is not supported with this model."
    if _REASONING_GPT.match(model) and "max_tokens" in body:
        yield "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    for part in objects(body.get("input") or body["messages"]):
        url = part.get("url") or part.get("image_url")
        if isinstance(url, str) and url.startswith("data:image/") and not url[5:].startswith(_WEB_IMAGES):
            yield "You uploaded an unsupported image."
    for part in objects([body.get("text"), body.get("response_format"), body.get("tools")]):
        yield from _strict(part)
        if (
            part.get("type") == "json_object"
            and "json" not in str(body.get("input") or body["messages"]).lower()
        ):
            yield "The input must contain the word 'json' to use 'json_object'."


def chat(model, body):
    messages, form = body["messages"], body.get("response_format", {}).get("type")
    asked = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
    yield from _paired(asked, [message["tool_call_id"] for message in messages if message["role"] == "tool"])
    if body.get("tool_choice") not in (None, "none", "auto") and not body.get("tools"):
        yield "'tool_choice' is only allowed when 'tools' are specified."
    if re.match(r"gpt-\d|o\d", model):
        yield from _openai(model, body, effort := body.get("reasoning_effort"))
        if body.get("tools") and re.match(r"gpt-(5\.6|6)", model) and effort != "none":
            yield "Function tools with reasoning_effort are not supported. Set reasoning_effort to 'none'."
    if re.fullmatch(r"deepseek-(chat|reasoner|flash|v4-\w+)", model):
        thinks = model != "deepseek-chat" and body.get("thinking", {}).get("type") != "disabled"
        if form == "json_schema":
            yield "This response_format type is unavailable now"
        if thinks and body.get("tool_choice") not in (None, "none", "auto"):
            yield "Thinking mode does not support this tool_choice"
        if thinks and any(each.get("tool_calls") and "reasoning_content" not in each for each in messages):
            yield "The `reasoning_content` in the thinking mode must be passed back to the API."
    if re.fullmatch(r"mistral-\w+-latest", model) and not all(
        re.fullmatch(r"[a-zA-Z0-9]{9}", id) for id in asked
    ):
        yield "Tool call id must be a-z, A-Z, 0-9, with a length of 9."
    if re.match(r"mistral-|qwen3", model):  # Mistral's API, and the chat templates of many open models.
        for before, message in pairwise(messages):
            if message["role"] == "system" and before["role"] in ("assistant", "tool"):
                yield f"Unexpected role 'system' after role '{before['role']}'"
    if model.endswith("-versatile") and form and body.get("tools"):  # Groq
        yield "json mode cannot be combined with tool/function calling"


def responses(model, body):
    def ids(kind):
        return [item["call_id"] for item in body["input"] if item.get("type") == kind]

    yield from _paired(ids("function_call"), ids("function_call_output"))
    yield from _openai(model, body, (body.get("reasoning") or {}).get("effort"))
    if "prompt_cache_options" in body and not re.match(r"gpt-(5\.[6-9]|[6-9])", model):
        yield "prompt_cache_options is not supported on this model."


def anthropic(model, body):
    messages, thinking = body["messages"], body.get("thinking", {})
    blocks = [
        block for message in messages if isinstance(message["content"], list) for block in message["content"]
    ]
    asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
    yield from _paired(asked, [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"])
    if "max_tokens" not in body:
        yield "max_tokens: Field required"
    if messages[0]["role"] != "user" or messages[-1]["role"] == "assistant":
        yield "The conversation must begin and end with a user message."
    if any(not m["content"] for m in messages) or any(not block.get("text", "-").strip() for block in blocks):
        yield "messages: text content blocks must contain non-whitespace text"
    if not all(re.fullmatch(r"[\w-]+", id, re.A) for id in asked):
        yield "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
    if json.dumps(body).count('"cache_control"') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    if any(
        b["type"] == "image" and b["source"].get("media_type", "image/png") not in _WEB_IMAGES for b in blocks
    ):
        yield "image.source.base64.media_type: Input should be 'image/jpeg', 'image/png', 'image/gif' or 'image/webp'"
    if "temperature" in body and (_CLAUDE_WITHOUT_SAMPLING.match(model) or thinking.get("type") == "enabled"):
        yield "`temperature` is not supported for this model, or while it thinks."
    if body.get("temperature", 1) > 1:
        yield "temperature: range: 0..1"
    if thinking.get("budget_tokens", 0) >= body.get("max_tokens", 1):
        yield "`max_tokens` must be greater than `thinking.budget_tokens`."
    is_forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    if is_forced and (
        thinking.get("type") == "enabled" or re.match(r"claude-(opus-5-[56]|fable-5-[12])", model)
    ):
        yield "tool_choice that forces tool use is not supported with this model's thinking."


def gemini(model, body):
    contents = body["contents"]
    if contents[-1]["role"] != "user" or not all(content["parts"] for content in contents):
        yield "Requests must end with a user turn, and contents.parts must not be empty."
    parts = [part for content in contents for part in content["parts"]]

    def names(kind):
        return [part[kind]["name"] for part in parts if kind in part]

    yield from _paired(names("functionCall"), names("functionResponse"))
    is_old = re.match(r"gemini-[12]", model)
    if (
        is_old
        and body.get("tools")
        and body.get("generationConfig", {}).get("responseMimeType") == "application/json"
    ):
        yield "Function calling with a response mime type: 'application/json' is unsupported"
    for content in () if is_old else contents:
        calls = [part for part in content["parts"] if "functionCall" in part]
        if calls and "thoughtSignature" not in calls[0] and model.startswith("gemini-"):
            yield "Function call is missing a thought_signature in functionCall parts."


def bedrock(model, body):
    messages = body["messages"]
    blocks = [block for message in messages for block in message["content"]]

    def ids(kind):
        return [block[kind]["toolUseId"] for block in blocks if kind in block]

    yield from _paired(ids("toolUse"), ids("toolResult"))
    if [message["role"] for message in messages] != ["user", "assistant"] * (len(messages) // 2) + ["user"]:
        yield "A conversation must alternate between user and assistant roles."
    if ids("toolUse") and "toolConfig" not in body:
        yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."
    if any(not block.get("text", "-").strip() for block in blocks):
        yield "The text field in the ContentBlock object is blank."
