"""Small flows behind the webhook `chat`, one for each way in which a caller's message reaches a model."""

import json

ASK = 'prompt: "{{hook.body.message}}"'


def agent(settings="", memory=""):
    return f"""
        nodes:
          - {{type: webhookTrigger, name: hook, path: chat}}
          - {{type: aiAgent, name: bot, {ASK}, {settings}}}
          - {{type: simpleMemory, name: history, sessionId: "{{{{hook.body.user}}}}", {memory}}}
        edges: [{{source: hook, target: bot}}, {{source: history, target: bot, type: memory}}]
    """


def chat_model(settings=""):
    return f"""
        nodes: [{{type: webhookTrigger, name: hook, path: chat}}, {{type: chatModel, name: bot, {ASK}, {settings}}}]
        edges: [{{source: hook, target: bot}}]
    """


def conversation(settings=""):
    return f"""
        nodes:
          - {{type: webhookTrigger, name: hook, path: chat, sessionId: "{{{{hook.body.user}}}}"}}
          - {{type: promptNode, name: bot, prompt: Help the user., {settings}}}
        edges: [{{source: hook, target: bot}}]
    """


def routing(settings=""):
    return f"""
        nodes:
          - {{type: webhookTrigger, name: hook, path: chat, sessionId: "{{{{hook.body.user}}}}"}}
          - {{type: promptNode, name: bot, prompt: Help the user., {settings}}}
          - {{type: say, name: other, text: Noted.}}
        edges: [{{source: hook, target: bot, prompt: They need help}}, {{source: hook, target: other, condition: else}}]
    """


def say(project, message, user="alex", **more):
    return project.http.post("/webhook/chat", json={"user": user, "message": message, **more})


async def stream(project, message):
    """The events of a streamed turn, as (type, text)."""
    body, headers = {"user": "alex", "message": message}, {"accept": "text/event-stream"}
    response = await project.http.post("/webhook/chat", json=body, headers=headers)
    events = [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]
    return [(event["type"], event.get("text")) for event in events[1:]]


async def stored_messages(project, user="alex"):
    items = (await project.api("GET", f"/sessions/{user}")).json().get("items", [])
    return [message["content"] for item in items for message in item["messages"]]


def trace_of(project, response):
    return project.agent.trace(response.json()["runId"])
