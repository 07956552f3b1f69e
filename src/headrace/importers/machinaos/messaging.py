"""MachinaOs's Telegram and WhatsApp nodes, as a channel with `chatTrigger` and `sendMessage`."""

import re

from headrace.importers.draft import free_name
from headrace.importers.machinaos.workflow import Original, Workflow
from headrace.importers.scripts import js
from headrace.importers.translation import Translation, Unsupported

RECEIVERS = ("telegramReceive", "whatsappReceive")
_SECRETS = {"telegram": ("token",), "whatsapp": ("token", "phoneNumberId", "appSecret", "verifyToken")}
_OWNER = {
    "telegram": ("TELEGRAM_OWNER_CHAT_ID", "your Telegram user id"),
    "whatsapp": ("WHATSAPP_OWNER_PHONE", "your own number, in digits with its country code"),
}
_SENDER, _CHAT = "{{input.customer.id?.split(':')[1] ?? ''}}", "{{system.sessionId?.split('/')[1] ?? ''}}"
_NAME = "{{input.customer.name ?? ''}}"
_FIELDS = {
    "telegram": {"chat_id": _CHAT, "from_id": _SENDER, "from_first_name": _NAME},
    "whatsapp": {"chat_id": _CHAT, "sender": _SENDER, "sender_phone": _SENDER, "push_name": _NAME},
}
_HAS_IMAGE = 'input.attachments.some(file => file.mediaType?.startsWith("image/"))'
_CONTENT_TESTS = {
    "all": None,
    "text": "!input.attachments.length",
    "media": "input.attachments.length > 0",
    "photo": _HAS_IMAGE,
    "image": _HAS_IMAGE,
    "document": f"input.attachments.length > 0 && !{_HAS_IMAGE}",
}


def receive(_: Workflow, node: Original, translation: Translation) -> None:
    kind = node.type.removesuffix("Receive")
    senders = node.text("senderFilter", "filter") or _older_filter(node)
    tests = [_sender_test(kind, senders, node), _content_test(node)]
    if node.get("forwardedFilter", default="all") != "all":
        raise Unsupported("A flow cannot tell whether a message was forwarded.")
    node.get("ignoreBots", "ignoreOwnMessages", "includeMediaData")  # A channel does all these.
    translation.add("chatTrigger", channels=[_channel(kind, translation)], gather=0)
    owner = {"owner": _owner(kind, translation)} if senders == "self" else {}
    fields = {"text": "{{input.message}}"} | _FIELDS[kind]
    node.result = translation.add("set", "fields", values=fields | owner)
    if any(tests):
        passed = translation.add("junction", "filter", sources=[])
        translation.draft.connect(node.result, passed, condition=" && ".join(filter(None, tests)))
    if senders in ("all", "any_contact", "private", "group", "supergroup", "keywords"):
        translation.todo("Anybody can write to it. Check what its tools allow, and who shares a history.")
    translation.note_difference(f"Of the original's fields, it has {', '.join(fields)}. Its ids are text.")


def _older_filter(node: Original) -> str:
    """Before there was a choice of filter, each field that was filled in meant one."""
    implied = {"chatId": "specific_chat", "fromUser": "specific_user", "keywords": "keywords"}
    found = (filter for key, filter in implied.items() if node.get(key))
    return next(found, node.text("chatTypeFilter", default="all"))


def _sender_test(kind: str, senders: str, node: Original) -> str | None:
    """A filter that cannot be kept makes a placeholder, because without it strangers would be let in."""
    match kind, senders:
        case _, "all" | "any_contact":
            return None
        case _, "self":
            return f"input.owner && input.{'from_id' if kind == 'telegram' else 'sender'} === input.owner"
        case _, "keywords":
            words = [word for each in node.text("keywords").lower().split(",") if (word := each.strip())]
            return f"{js(words)}.some(word => input.text.toLowerCase().includes(word))" if words else None
        case "telegram", "private":
            return "input.chat_id === input.from_id"
        case "telegram", "group" | "supergroup":
            return "input.chat_id !== input.from_id"
        case "telegram", "specific_chat":
            return f"input.chat_id === {js(node.text('chatId'))}"
        case "telegram", "specific_user":
            return f"input.from_id === {js(node.text('fromUser'))}"
        case "whatsapp", "contact":
            digits = re.sub(r"\D", "", node.text("phoneNumber", "contactPhone"))
            return f"input.sender === {js(digits)}"
    raise Unsupported(f'Its filter "{senders}" picks messages that the channel does not receive.')


def _content_test(node: Original) -> str | None:
    content = node.text("contentTypeFilter", "messageTypeFilter", default="all")
    if content not in _CONTENT_TESTS:
        raise Unsupported(f'A flow cannot pick messages of the type "{content}".')
    return _CONTENT_TESTS[content]


def send(workflow: Workflow, node: Original, translation: Translation) -> None:
    kind, content = node.type.removesuffix("Send"), node.text("messageType", default="text")
    to = node.get("chatId", "phone", "phoneNumber")
    recipient = node.text("recipientType", default="phone" if to else "self")
    if kind == "whatsapp" and recipient in ("group", "channel"):
        raise Unsupported(f"The channel writes to people, and not to a {recipient}.")
    if recipient != "self" and not to:
        raise Unsupported("It names no recipient." + " A model cannot choose one here." * node.is_tool)
    text = workflow.template(node, node.get("text", "message") if content == "text" else node.get("caption"))
    url = None if content == "text" else workflow.template(node, node.get("mediaUrl"), may_be_empty=False)
    if content != "text" and not url:
        raise Unsupported(f"Only a text, or a file that has a URL, is imported, and this is a {content}.")
    if url:
        translation.note_difference("Its file is sent as a link.")
    elif not text:
        text = "{{input.text}}" if node.is_tool else "{{input.response ?? input.text ?? input}}"
        translation.note_difference("The file has no text for it, so it sends the text that it receives.")
    if node.get("parseMode") == "HTML":
        translation.todo("Its text is read as Markdown now, so rewrite its HTML.")
    node.get("formatMarkdown", "mediaSource")
    translation.add(
        "sendMessage",
        channel=_channel(kind, translation),
        to=_owner(kind, translation)
        if recipient == "self"
        else workflow.template(node, to, may_be_empty=False),
        text=text,
        attachments=url,
    )


def _channel(kind: str, translation: Translation) -> str:
    """The project's channel of this kind, which is added if there is none."""
    bundle = translation.bundle
    existing = bundle.project.settings.channels
    if name := next((name for name, channel in existing.items() if channel.kind == kind), None):
        return name
    name = free_name(kind, existing.__contains__)
    if kind == "whatsapp" and name not in bundle.settings.get("channels", {}):
        translation.todo("MachinaOs links a personal phone. This needs a number on the WhatsApp Cloud API.")
    secrets = {key: bundle.secret(f"{kind} {re.sub('(?=[A-Z])', ' ', key)}", None) for key in _SECRETS[kind]}
    bundle.declare("channels", name, {"kind": kind} | secrets)
    return name


def _owner(kind: str, translation: Translation) -> str:
    """MachinaOs learns who its owner is when it connects, and does not export that."""
    variable, meaning = _OWNER[kind]
    translation.todo(f"Set the environment variable {variable} to {meaning}.")
    return f"${{env.{variable}}}"
