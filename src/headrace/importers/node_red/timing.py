"""delay, trigger and rbe."""

from typing import Any

from headrace.importers.node_red.javascript import mustache, read, snippet, value_of
from headrace.importers.node_red.source import Source
from headrace.importers.piece import Piece, Unsupported
from headrace.importers.scripts import js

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


def delay(source: Source, piece: Piece) -> None:
    kind, export = source.text("pauseType", "delay"), source.sheet.export
    is_steered = export.sets("reset") or export.sets("flush")
    if kind in _RATE_MODES:
        _rate_limit(source, piece, _RATE_MODES[kind], is_steered)
        return
    if kind == "random":
        least, most = (
            _seconds(source.number(key), source.text("randomUnits")) for key in ("randomFirst", "randomLast")
        )
        wait: Any = f"{least} + Math.random() * {round(most - least, 6)}"
    elif kind in ("delay", "delayv"):
        wait = _seconds(source.number("timeout"), source.text("timeoutUnits"))
        wait = _overridden(wait, "msg" if is_steered else "input") if kind == "delayv" else wait
    else:
        raise Unsupported(f'It delays in the way "{kind}".')
    if is_steered:
        piece.script(f"const seconds = {wait};\n{snippet('hold')}")
    else:
        piece.add("delay", duration=f"{{{{{wait}}}}}" if isinstance(wait, str) else wait)


def _rate_limit(source: Source, piece: Piece, mode: str, is_steered: bool) -> None:
    mode = "drop" if mode == "queue" and source.flag("drop") else mode
    holds = mode not in ("drop", "burst")
    if is_steered and holds:
        piece.script(snippet("steer"), "orders")
    name = piece.add(
        "rateLimit",
        rate=source.number("rate", 1),
        per=_seconds(source.number("nbRateUnits", 1) or 1, source.text("rateUnits")),
        mode=None if mode == "queue" else mode,
        reset=_HAS_RESET if is_steered else None,
        flush="{{input.flush ?? null}}" if is_steered and holds else None,
        urgent="input.toFront === true" if source.sheet.export.sets("toFront") and mode == "queue" else None,
        interval="{{parseFloat(input.rate) / 1000 || null}}" if source.flag("allowrate") else None,
    )
    piece.exits = [[(name, "main")], [(name, "dropped")]]


def trigger(source: Source, piece: Piece) -> None:
    seconds = _seconds(source.number("duration", 250), source.text("units", "ms"))
    key = source.text("topic", "topic") if source.text("bytopic", "all") != "all" else None
    first, second = _payload(source, "op1", "1"), _payload(source, "op2", "0")
    stop_word = source.text("reset")
    if seconds < 0:
        _repeat(source, piece, -seconds, key, first)
        return
    kind, extends = source.text("op2type", "str"), source.flag("extend")
    needs_first = kind == "pay" or (second or "").startswith("await mustache")
    if needs_first and extends:
        piece.differs(
            "The message that it sends later has the fields of the first message, and not of the last."
        )
    says_stop = f" || (input.payload != null && String(input.payload) === {js(stop_word)})"
    name = piece.add(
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
        piece.exits = [[] if payload is None else [(name, port)]]
        if payload:
            piece.script(f"msg.payload = {payload};\nreturn msg;", role)
        exits.append(piece.exits[0])
    piece.exits = exits if source.number("outputs", 1) == 2 else [exits[0] + exits[1]]


def _payload(source: Source, field: str, default: str) -> str | None:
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


def _repeat(source: Source, piece: Piece, seconds: float, key: str | None, payload: str | None) -> None:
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
    piece.script("\n".join(filter(None, lines)))


def rbe(source: Source, piece: Piece) -> None:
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
    piece.add(
        "deadband",
        property=None if path == "payload" else path,
        key=source.text("topi", "topic") if source.flag("septopics", True) else None,
        **band,
        reset=_HAS_RESET,
    )
