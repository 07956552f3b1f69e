"""What each MachinaOs node becomes."""

import re
from collections.abc import Callable
from typing import Any

from headrace.common.values import from_json, map_leaves, to_text
from headrace.importers import credentials
from headrace.importers.facilities import require_known_facilities
from headrace.importers.machinaos import messaging
from headrace.importers.machinaos.workflow import TEMPLATE, Original, Workflow
from headrace.importers.models import model_for
from headrace.importers.scripts import js
from headrace.importers.translation import Translation, Unsupported

_NOT_IN_FILE = "Early exports left parameters in the database, and its {} is not in the file."
_UNITS = {"milliseconds": "ms", "seconds": "s", "minutes": "m", "hours": "h"}
_IGNORED_PARAMETERS = re.compile(
    r"placeholder|format|responseMode|header(Name|Value)|windowSize|retrievalCount|interval\w*|\w+lyTime|weekday|monthDay"
)
"""Parameters that are dropped without a note: they serve only the editor, or a mode that is not chosen."""
_OWN_NODES = ("openai", "anthropic", "gemini")


def _structure(value: Any) -> Any:
    return from_json(value) if isinstance(value, str) else value


def start(_: Workflow, node: Original, translation: Translation) -> None:
    translation.add("trigger")
    if data := _structure(node.get("initialData", default={})):
        node.result = translation.script(f"return {{...{js(data)}, ...msg}};", "data")
    translation.note_difference(f"It does not fire on deploy. Start it with: headrace run {translation.name}")


def chat_trigger(_: Workflow, node: Original, translation: Translation) -> None:
    translation.add("trigger")


def webhook_trigger(workflow: Workflow, node: Original, translation: Translation) -> None:
    kind, method = node.text("authentication", default="none"), node.text("method", default="POST").upper()
    authentication = None
    if kind != "none":
        given = node.text("headerValue", "token", "bearerToken", "apiKey", "password")
        authentication = {
            "type": "header" if kind == "api_key" else kind,
            "secret": translation.secret("secret", given),
        }
        authentication |= {
            key: node.text(own)
            for key, own in (("header", "headerName"), ("username", "username"))
            if node.get(own)
        }
    translation.add(
        "webhookTrigger",
        path=node.get("path"),
        method={"ALL": "ANY", "POST": None}.get(method, method),
        authentication=authentication,
        responseMode=None if workflow.has("webhookResponse") else "immediate",
    )
    translation.note_difference(
        "Its method and authentication are enforced, its body is parsed, and a response node's answer is sent."
    )


def webhook_response(workflow: Workflow, node: Original, translation: Translation) -> None:
    kind = node.get("contentType")
    translation.add(
        "webhookResponse",
        statusCode=node.number("statusCode"),
        contentType=None if kind == "application/json" else kind,
        body=workflow.template(node, node.get("responseBody", "body")),
    )


def cron_scheduler(_: Workflow, node: Original, translation: Translation) -> None:
    def at(key: str) -> str:
        hour, _, minute = node.text(key, default="09:00").partition(":")
        return f"{int(minute or 0)} {int(hour)}"

    expressions: dict[str, Callable[[], str]] = {
        "seconds": lambda: f"*/{node.number('interval', default=30)} * * * * *",
        "minutes": lambda: f"*/{node.number('intervalMinutes', default=5)} * * * *",
        "hours": lambda: f"0 */{node.number('intervalHours', default=1)} * * *",
        "days": lambda: f"{at('dailyTime')} * * *",
        "weeks": lambda: f"{at('weeklyTime')} * * {node.text('weekday', default='1')}",
        "months": lambda: f"{at('monthlyTime')} {node.text('monthDay', default='1')} * *",
    }
    frequency = node.text("frequency", default="minutes")
    if frequency == "once":
        translation.add("scheduleTrigger", once=True)
    else:
        translation.add(
            "scheduleTrigger", cronExpression=expressions[frequency](), timezone=node.get("timezone")
        )
    translation.note_difference("Its output has only a timestamp.")


def timer(_: Workflow, node: Original, translation: Translation) -> None:
    unit = _UNITS[node.text("unit", default="seconds").lower()]
    translation.add("delay", duration=f"{node.number('duration', default=5)}{unit}")


def console(workflow: Workflow, node: Original, translation: Translation) -> None:
    mode, path = node.text("logMode", default="all"), node.text("fieldPath")
    shown = {
        "field": path if "{{" in path else path and f"{{{{input.{path}}}}}",
        "expression": node.text("expression"),
    }
    translation.add("debug", value=workflow.template(node, shown.get(mode) or None))


def http_request(workflow: Workflow, node: Original, translation: Translation) -> None:
    if not node.get("url"):
        raise Unsupported(_NOT_IN_FILE.format("URL") + " A model cannot choose any URL here." * node.is_tool)
    url, login = credentials.split_login(node.text("url"))
    written = map_leaves(_structure(node.get("headers", default={})), to_text)
    headers = {
        name: translation.secret(name, value)
        if credentials.is_secret(name) and "{{" not in value
        else workflow.template(node, value)
        for name, value in written.items()
    }
    if login:
        headers["authorization"] = f"Basic {translation.secret('login', credentials.basic(*login))}"
    method, body = node.text("method", default="GET").upper(), node.get("body")
    if credentials.without_secrets(body) != body:
        raise Unsupported("Its body holds a credential, which is left out. Write it as ${secret.NAME}.")
    translation.add(
        "httpRequest",
        method=None if method == "GET" else method,
        url=credentials.with_secret_query(workflow.template(node, url), translation.secret),
        headers=headers or None,
        body=None if method == "GET" else workflow.template(node, body),
        timeout=node.number("timeout"),
    )


def agent(workflow: Workflow, node: Original, translation: Translation) -> None:
    model = model_for(
        translation.bundle, node.text("provider", default="openai"), node.text("model"), node.text("apiKey")
    )
    turns = node.number("maxIterations", default=5)
    translation.add(
        "aiAgent",
        model=model,
        **_prompting(workflow, node, translation, needs_prompt=True),
        maxIterations=turns,
    )


def chat_model(workflow: Workflow, node: Original, translation: Translation) -> None:
    provider = node.type.removesuffix("ChatModel")
    model = model_for(translation.bundle, provider, node.text("model"), node.text("apiKey"))
    is_typed = model and provider in _OWN_NODES
    milliseconds = node.number("timeout")
    translation.add(
        node.type if is_typed else "chatModel",
        model=node.text("model") if is_typed else model,
        **_prompting(workflow, node, translation, needs_prompt=bool(node.sources)),
        responseFormat="json_object" if node.get("responseFormat") == "json_object" else None,
        safetySettings=node.get("safetySettings") if is_typed and provider == "gemini" else None,
        timeout=milliseconds / 1000 if milliseconds else None,
    )


def _prompting(
    workflow: Workflow, node: Original, translation: Translation, *, needs_prompt: bool
) -> dict[str, Any]:
    prompt = node.text("prompt")
    if "$json.chatInput" in prompt or (needs_prompt and not prompt):
        prompt = (
            "{{input.message}}"
            if node.is_tool
            else "{{input.message ?? input.text ?? input.chatInput ?? input}}"
        )
        translation.note_difference(
            "The file has no prompt for it, so it is asked the message that it receives."
        )
    else:
        prompt = workflow.template(node, prompt)
    return {
        "systemPrompt": workflow.template(node, node.get("systemMessage", "systemPrompt")),
        "prompt": prompt or None,
        "temperature": node.number("temperature"),
        # MachinaOs's default. A model that is only attached must not override its agent's limit with it.
        "maxTokens": node.number("maxTokens", default=1000 if needs_prompt else None),
        # Only a send node wrote to a chat, so whoever has written must not get a model's answer unasked.
        "sendAiMessage": False if needs_prompt and workflow.has(*messaging.RECEIVERS) else None,
    }


def simple_memory(workflow: Workflow, node: Original, translation: Translation) -> None:
    session = node.text("sessionId", default="default")
    kind = node.text("memoryType", default="window" if node.get("windowSize") else "buffer")
    translation.add(
        "simpleMemory",
        sessionId=workflow.template(node, session, may_be_empty=False),
        memoryType=kind,
        windowSize=node.number("windowSize") if kind == "window" else None,
    )
    if "{{" not in session and workflow.has("webhookTrigger"):
        translation.todo(
            "All of a webhook's callers share its history, as before. Put a caller's id in its sessionId."
        )
    if any([node.get("longTermEnabled"), node.get("memoryContent")]):
        translation.note_difference("Its history starts empty, and has no long-term search.")


def javascript(workflow: Workflow, node: Original, translation: Translation) -> None:
    code = node.text("code")
    if node.is_tool or not code:
        raise Unsupported(
            "A model cannot run code of its own here." if node.is_tool else _NOT_IN_FILE.format("code")
        )
    if any(workflow.find(reference) for reference in TEMPLATE.findall(code)):
        raise Unsupported(
            "Its code holds {{templates}}, which would let data become code. Read input_data instead."
        )
    require_known_facilities(code)
    aliases = {"webhookTrigger": "json", "httpRequest": "data"}
    given = {
        each.type: f"{{{{({{...nodes.{each.result}, {aliases[each.type]}: nodes.{each.result}?.body}})}}}}"
        if each.type in aliases
        else f"{{{{{each.result} ?? null}}}}"
        for each in node.sources
    }
    translation.add("set", "input", values={"input_data": given})
    translation.script(
        f"let {{input_data}} = msg, output = null;\n{{\n{code.strip()}\n}}\nreturn {{output}};"
    )


TRANSLATORS: dict[str, Callable[[Workflow, Original, Translation], None]] = {
    "start": start,
    "chatTrigger": chat_trigger,
    "webhookTrigger": webhook_trigger,
    "webhookResponse": webhook_response,
    "cronScheduler": cron_scheduler,
    "timer": timer,
    "console": console,
    "httpRequest": http_request,
    "aiAgent": agent,
    "chatAgent": agent,
    "simpleMemory": simple_memory,
    "javascriptExecutor": javascript,
    **dict.fromkeys(messaging.RECEIVERS, messaging.receive),
    "telegramSend": messaging.send,
    "whatsappSend": messaging.send,
}


def translate_node(workflow: Workflow, node: Original) -> None:
    translator = chat_model if node.type.endswith("ChatModel") else TRANSLATORS.get(node.type)
    if node.get("disabled") is True:
        node.translation.add("junction")
        node.translation.note_difference("It is disabled, so it only passes its input on.")
    elif translator:
        translator(workflow, node, node.translation)
        if unread := [
            key for key, value in node.unread().items() if value and not _IGNORED_PARAMETERS.fullmatch(key)
        ]:
            node.translation.note_difference(f"These parameters are left out: {', '.join(unread)}.")
    elif node.type == "pythonExecutor":
        raise Unsupported("Flows hold no Python. Move its code into a @tool in the tools folder.")
    else:
        raise Unsupported(f'Headrace has no node like "{node.type}".')
