"""delay, trigger and rbe."""

from typing import Any

from headrace.importers.node_red.javascript import mustache, read, snippet, value_of
from headrace.importers.node_red.source import SourceNode
from headrace.importers.scripts import js
from headrace.importers.translation import Translation, Unsupported

_SECONDS_IN = {
    "ms": 0.001,
    "millisecond": 0.001,
    "minute": 60,
    "min": 60,
    "hour": 3600,
    "hr": 3600,
    "day": 86400,
}
_RATE_MODES = {"rate": "queue", "burst": "burst", "queue": "latest", "timed": "sample"}
_BANDS = {"deadband": "above", "deadbandEq": "atLeast", "narrowband": "atMost", "narrowbandEq": "below"}
_HAS_RESET = "input.reset !== undefined"


def _seconds(amount: float, unit: str) -> float:
    seconds = round(amount * _SECONDS_IN.get(unit, _SECONDS_IN.get(unit.removesuffix("s"), 1)), 6)
    return int(seconds) if seconds == int(seconds) else seconds


def _overridden(seconds: float, message: str = "input") -> str:
    return f"isNaN(parseFloat({message}.delay)) ? {seconds} : Math.max(parseFloat({message}.delay), 0) / 1000"


def delay(source: SourceNode, translation: Translation) -> None:
    kind, export = source.text("pauseType", "delay"), source.flow.export
    has_controls = export.sets("reset") or export.sets("flush")
    if kind in _RATE_MODES:
        _rate_limit(source, translation, _RATE_MODES[kind], has_controls)
        return
    if kind == "random":
        least, most = (
            _seconds(source.number(key), source.text("randomUnits")) for key in ("randomFirst", "randomLast")
        )
        wait: Any = f"{least} + Math.random() * {round(most - least, 6)}"
    elif kind in ("delay", "delayv"):
        wait = _seconds(source.number("timeout"), source.text("timeoutUnits"))
        wait = _overridden(wait, "msg" if has_controls else "input") if kind == "delayv" else wait
    else:
        raise Unsupported(f'It delays in the way "{kind}".')
    if has_controls:
        translation.script(f"const seconds = {wait};\n{snippet('hold')}")
    else:
        translation.add("delay", duration=f"{{{{{wait}}}}}" if isinstance(wait, str) else wait)


def _rate_limit(source: SourceNode, translation: Translation, mode: str, has_controls: bool) -> None:
    mode = "drop" if mode == "queue" and source.flag("drop") else mode
    holds = mode not in ("drop", "burst")
    if has_controls and holds:
        translation.script(snippet("steer"), "orders")
    name = translation.add(
        "rateLimit",
        rate=source.number("rate", 1),
        per=_seconds(source.number("nbRateUnits", 1) or 1, source.text("rateUnits")),
        mode=None if mode == "queue" else mode,
        reset=_HAS_RESET if has_controls else None,
        flush="{{input.flush ?? null}}" if has_controls and holds else None,
        urgent="input.toFront === true" if source.flow.export.sets("toFront") and mode == "queue" else None,
        interval="{{parseFloat(input.rate) / 1000 || null}}" if source.flag("allowrate") else None,
    )
    translation.exits = [[(name, "main")], [(name, "dropped")]]


def trigger(source: SourceNode, translation: Translation) -> None:
    seconds = _seconds(source.number("duration", 250), source.text("units", "ms"))
    key = source.text("topic", "topic") if source.text("bytopic", "all") != "all" else None
    first, second = _payload(source, "op1", "1"), _payload(source, "op2", "0")
    stop_word = source.text("reset")
    if seconds < 0:
        _repeat(source, translation, -seconds, key, first)
        return
    kind, extends = source.text("op2type", "str"), source.flag("extend")
    needs_first = kind == "pay" or (second or "").startswith("await mustache")
    if needs_first and extends:
        translation.note_difference(
            "The message that it sends later has the fields of the first message, and not of the last."
        )
    says_stop = f" || (input.payload != null && String(input.payload) === {js(stop_word)})"
    name = translation.add(
        "watchdog",
        after=f"{{{{({_overridden(seconds)}) || 'never'}}}}"
        if source.flag("overrideDelay")
        else seconds or "never",
        key=key,
        extend=None if extends else False,
        keep="first" if needs_first or not (extends or kind == "payl") else None,
        reset=_HAS_RESET + says_stop * bool(stop_word),
    )
    exits = []
    for port, payload, role in (("main", first, "first"), ("expired", second, "then")):
        translation.exits = [[] if payload is None else [(name, port)]]
        if payload:
            translation.script(f"msg.payload = {payload};\nreturn msg;", role)
        exits.append(translation.exits[0])
    translation.exits = exits if source.number("outputs", 1) == 2 else [exits[0] + exits[1]]


def _payload(source: SourceNode, field: str, default: str) -> str | None:
    """JavaScript for the payload. It is empty if the message keeps its own, and None if nothing is sent."""
    kind = source.text(f"{field}type", "str")
    written = source.text(field, default)
    if kind == "val":
        kind = {"true": "bool", "false": "bool", "null": "null"}.get(written, "str")
    if kind in ("nul", "pay", "payl"):
        return None if kind == "nul" else ""
    if kind == "str" and "{{" in written:
        return mustache(source, written)
    return value_of(source, "" if kind == "date" and written == default else written, kind)


def _repeat(
    source: SourceNode, translation: Translation, seconds: float, key: str | None, payload: str | None
) -> None:
    stop_word = source.text("reset")
    stops = '"reset" in msg' + (f" || String(msg.payload) === {js(stop_word)}" if stop_word else "")
    renews = f"msg.payload = {payload}; " if source.text("op1type") == "date" else ""
    wait = f"({_overridden(seconds, 'msg')})" if source.flag("overrideDelay") else seconds
    lines = [
        f"const timers = (globalThis.repeating ??= new Map()), key = {read(key) if key else 'null'};",
        "clearInterval(timers.get(key));",
        "timers.delete(key);",
        f"if ({stops if payload is not None else 'true'}) return;",
        f"msg.payload = {payload};" if payload else "",
        f"timers.set(key, setInterval(() => {{ {renews}node.send(msg); }}, {wait} * 1000));",
        "return msg;",
    ]
    translation.script("\n".join(filter(None, lines)))


def rbe(source: SourceNode, translation: Translation) -> None:
    kind, path = source.text("func", "rbe"), source.text("property", "payload")
    band: dict[str, Any] = {"skipFirst": kind == "rbei" or None}
    if kind not in ("rbe", "rbei"):
        gap = source.text("gap", "0")
        band = {
            "gap": gap if gap.endswith("%") else source.number("gap"),
            "passes": None if kind == "deadband" else _BANDS[kind],
            "compareWith": "received" if source.get("inout") == "in" else None,
            "initial": source.number("start") if source.get("start") and kind.startswith("narrow") else None,
        }
    translation.add(
        "deadband",
        property=None if path == "payload" else path,
        key=source.text("topi", "topic") if source.flag("septopics", True) else None,
        **band,
        reset=_HAS_RESET,
    )
