"""mqtt in, mqtt out, and the brokers and TLS settings that they refer to."""

from typing import Any

from headrace.common.values import to_text
from headrace.importers.credentials import split_login
from headrace.importers.draft import free_name, literal, words_in
from headrace.importers.node_red.source import Raw, SourceNode, text_in, variable_in
from headrace.importers.translation import Translation, Unsupported

_DATATYPES = {
    "auto-detect": None,
    "json": "json",
    "utf8": "utf8",
    "auto": "textOrBytes",
    "buffer": "bytes",
    "base64": "bytes",
}
_VERSION_5_FIELDS = (
    "userProperties",
    "responseTopic",
    "correlationData",
    "contentType",
    "messageExpiryInterval",
)
_ANNOUNCEMENTS = {"birth": "on connecting", "close": "before disconnecting", "will": "as its last will"}
_LOCAL = "mqtt://127.0.0.1:1883"


def mqtt_in(source: SourceNode, translation: Translation) -> None:
    if source.number("inputs"):
        raise Unsupported("Messages tell it what to subscribe to, and an mqttIn has one fixed topic.")
    targets = [source.flow.nodes.get(id) for output in source.wires for id in output]
    feeds_a_model = all(target and target.type == "factory-agent-states" for target in targets)
    datatype = source.text("datatype", "auto-detect" if feeds_a_model else "utf8")
    broker = _broker(source, translation)
    translation.add(
        "mqttIn",
        topic=source.text("topic"),
        qos=int(source.number("qos", 2)),
        datatype=_DATATYPES[datatype],
        broker=broker,
    )
    if datatype == "base64":
        translation.script('msg.payload = msg.payload.toString("base64");\nreturn msg;', "text")
    if source.flag("nl") or source.number("rh"):
        translation.note_difference("It also receives its own messages, and retained ones.")
    _finish(source, translation)


def mqtt_out(source: SourceNode, translation: Translation) -> None:
    if any(source.get(key) for key in ("respTopic", "contentType", "userProps", "correl")):
        raise Unsupported("It sets MQTT 5 properties, which an mqttOut does not.")
    topic = source.text("topic")
    settings: dict[str, Any] = {
        "topic": literal(topic) or None,
        "allow": None if topic else ["#"],
        "qos": int(source.number("qos", 1)),
        "retain": source.flag("retain") or None,
        "expiry": source.number("expiry") or None,
        "broker": _broker(source, translation),
    }
    if source.get("retain") is None and source.flow.export.sets("retain"):
        choice = translation.add("junction", "choice")
        retained = translation.add("mqttOut", "retained", [], **settings | {"retain": True})
        translation.draft.connect(
            choice, retained, condition='input.retain === true || input.retain === "true"'
        )
        translation.draft.connect(choice, translation.add("mqttOut", "", [], **settings), condition="else")
    else:
        translation.add("mqttOut", **settings)
    if source.get("qos") is None:
        translation.note_difference(
            "It publishes at QoS 1, and does not take QoS or retain over from a message that was received."
        )
    if not topic:
        translation.todo(
            'The message picks its topic, so it may publish anywhere. Narrow allow: ["#"] to the topics that it needs.'
        )
    _finish(source, translation)


def _finish(source: SourceNode, translation: Translation) -> None:
    export = source.flow.export
    if used := [f"msg.{field}" for field in _VERSION_5_FIELDS if export.sets(field)]:
        translation.note_difference(
            f"MQTT 5 properties are neither read nor sent, and the file mentions {', '.join(used)}."
        )
    config = export.by_id.get(source.text("broker"), {})
    for kind, when in _ANNOUNCEMENTS.items():
        if config.get(f"{kind}Topic") and export.is_first(f"{config['id']} {kind}"):
            kept = {key: value for key, value in config.items() if key.startswith(kind)}
            translation.add_detached_placeholder(
                f"{kind} message", f"Headrace sends no message to a broker {when}.", kept
            )


def _broker(source: SourceNode, translation: Translation) -> str | None:
    """The broker's name in headrace.yaml, or None for the default."""
    bundle, export = translation.bundle, source.flow.export
    config = export.by_id.get(source.text("broker"), {})
    known = {name: each.url for name, each in bundle.project.settings.brokers.items()}
    if config.get("type") != "mqtt-broker":
        if "default" not in known and "default" not in bundle.settings.get("brokers", {}):
            bundle.declare("brokers", "default", {"url": _LOCAL})
        translation.todo(
            "The file names no broker for it, so it uses brokers.default in headrace.yaml. Check its url."
        )
        return None
    settings = _broker_settings(source, translation, config)
    added = bundle.settings.get("brokers", {})
    same = [name for name, url in known.items() if url == settings["url"]]
    same += [name for name, each in added.items() if each == settings]
    wanted = "-".join(words_in(text_in(config, "name").lower())) if "default" in known | added else "default"
    name = same[0] if same else free_name(wanted or "broker", (known | added).__contains__, "-")
    bundle.declare("brokers", name, settings)
    return None if name == "default" else name


def _broker_settings(source: SourceNode, translation: Translation, config: Raw) -> dict[str, Any]:
    def setting(raw: Any, key: str) -> str:
        text = text_in(raw, key) if isinstance(raw, dict) else ""
        name = variable_in(text)
        return to_text(source.env.get(name, f"${{env.{name}}}")) if name else text

    if config.get("autoConnect") in (False, "false"):
        raise Unsupported("It connects only when a message says so, and Headrace would connect at once.")
    host, login = split_login(setting(config, "url") or setting(config, "broker") or "localhost")
    is_secure, given = config.get("usetls") in (True, "true"), config.get("credentials")
    is_secure = host.startswith(("mqtts:", "ssl:")) if "://" in host else is_secure
    if host.startswith("ws") and "://" in host:
        raise Unsupported("Its broker is reached over WebSockets, and Headrace speaks plain MQTT and TLS.")
    port = setting(config, "port") or (8883 if is_secure else 1883)
    host = f"[{host}]" if ":" in host and "://" not in host and "[" not in host else host
    user, password = login or (setting(given, "user"), setting(given, "password"))
    label = f"mqtt {text_in(config, 'name')} password"
    keep_alive, expiry = setting(config, "keepalive"), setting(config, "sessionExpiry")
    # Its protocol version is left out. Version 5 is tried first, because in 3.1.1 brokers drop much of a burst.
    settings = {
        "url": host if "://" in host else f"{'mqtts' if is_secure else 'mqtt'}://{host}:{port}",
        "username": user,
        "password": password
        if password.startswith("${env.")
        else (user or password) and translation.bundle.secret(label, password),
        "clientId": setting(config, "clientid"),
        "keepAlive": min(int(keep_alive), 65535) if keep_alive.isdecimal() else None,
        "sessionExpiry": min(int(expiry), 2**32 - 1) if expiry.isdecimal() else None,
        "tls": is_secure and _tls(translation, source.flow.export.by_id.get(text_in(config, "tls"), {})),
    }
    if given is None and source.flow.export.is_first(f"{config['id']} login"):
        translation.todo(
            "Exports hold no logins. If its broker needs one, add username and password in headrace.yaml."
        )
    return {key: value for key, value in settings.items() if value}


def _tls(translation: Translation, config: Raw) -> dict[str, str]:
    files = {}
    for part in ("ca", "cert", "key"):
        if uploaded := text_in(config, f"{part}name"):
            translation.todo(f"Exports hold no certificates. Copy {uploaded} into the project's folder.")
        if path := text_in(config, part) or uploaded:
            files[part] = path
    if (
        config.get("verifyservercert") in (False, "false")
        or config.get("servername")
        or config.get("alpnprotocol")
    ):
        translation.note_difference(
            "The broker's certificate is always checked, against the host in its url. Name its authority as tls.ca."
        )
    return files
