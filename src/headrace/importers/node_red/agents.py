"""The factory-agent nodes."""

import json
import re
from typing import Any

from headrace.importers.models import model_for
from headrace.importers.node_red.source import SourceNode, listed, text_in
from headrace.importers.translation import Translation

_MODELS = ("factory-agent-deepseek", "factory-agent-gemini")
_SYSTEM_PROMPT = "{{input.sysPrompt || 'You are a helpful assistant.'}}"
_REPLIES = {
    "deepseek": 'msg.payload = {model, choices: [{message: {role: "assistant", content: response}}], usage};',
    "gemini": 'msg.payload = {candidates: [{content: {role: "model", parts: [{text: response}]}}], usage};\n'
    "msg.finishReason = stop_reason;",
}


def states(source: SourceNode, translation: Translation) -> None:
    delay = re.match(r"\s*(\d+)", source.text("initialDelay"))
    targets = (source.flow.nodes.get(id) for output in source.wires for id in output)
    paces_itself = any(target and target.type in _MODELS for target in targets)
    translation.add(
        "agentStates",
        systemPrompt=source.text("systemPrompt") or None,
        environmentDescription=source.text("environmentDescription") or None,
        initialDelay=(delay and int(delay[1])) or None,
        every=1 if paces_itself else None,
    )
    if paces_itself:
        translation.todo(
            "It asks the model again a second after each answer, as before. To bound the cost, raise every."
        )


def model(source: SourceNode, translation: Translation) -> None:
    provider = source.type.rpartition("-")[2]
    name = source.text("model", "deepseek-flash" if provider == "deepseek" else "gemini-3.8-flash")
    turns = int(source.number("maxMemoryLength", 1)) if provider == "gemini" else 0
    actions = _actions(source)
    action = f", action: {json.dumps({'actions': actions}, indent=1, ensure_ascii=False)} " if actions else ""
    agent = translation.add(
        "aiAgent" if turns else "chatModel",
        model=model_for(translation.bundle, provider, name, text_in(source.get("credentials", {}), "apiKey")),
        temperature=source.number("temperature", 0.7),
        maxTokens=int(source.number("maxTokens", 2048)),
        systemPrompt=_SYSTEM_PROMPT,
        prompt=f"{{{{input.payload ?? ({{envPrompt: input.envPrompt, state: input.state{action}}})}}}}",
        into="_reply",
    )
    lines = [
        "const {response, model, usage, stop_reason} = msg._reply;",
        "delete msg._reply;",
        "msg.result = response;",
    ]
    translation.script("\n".join([*lines, _REPLIES[provider], "return msg;"]), "result")
    if turns:
        exits = translation.exits
        memory = translation.add(
            "simpleMemory", "memory", [], sessionId=agent, memoryType="window", windowSize=turns
        )
        translation.draft.connect(memory, agent, type="memory")
        translation.exits = exits
    translation.note_difference(
        "msg.payload holds the answer and its usage, not the provider's whole reply. A failed call is an error, "
        "which a catch node can take, and the cycle goes on."
    )


def _actions(source: SourceNode) -> dict[str, Any]:
    """The actions that are meant for this agent, or else those for all agents."""
    lists = {text_in(raw, "agentNode") or "global": raw for raw in source.flow.export.of_type("actions")}
    return {
        text_in(action, "name"): {
            "description": text_in(action, "description"),
            "parameters": {
                text_in(each, "name"): {
                    "type": text_in(each, "type"),
                    "description": text_in(each, "description"),
                }
                for each in listed(action.get("parameters"))
            },
        }
        for action in listed(lists.get(source.id, lists.get("global", {})).get("actions"))
    }


def actions(source: SourceNode, translation: Translation) -> None:
    translation.note_difference(
        "Its actions are written into the prompt of each model that they are for, and not into a variable."
    )
