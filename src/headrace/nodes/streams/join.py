from typing import Annotated, Any, Literal

from pydantic import Field

from headrace.common.errors import HeadraceError
from headrace.config.settings import Duration
from headrace.engine import ids
from headrace.engine.core import Engine
from headrace.engine.step import Emit, Step
from headrace.flow.node import Node
from headrace.nodes.streams.shared.alarms import Alarms, wake_future_alarms
from headrace.nodes.streams.shared.fields import Separator, as_bytes, path_field
from headrace.nodes.streams.shared.groups import Group, GroupedSettings, key_in
from headrace.nodes.streams.shared.join_buffer import JoinBuffer, JoinFormat
from headrace.nodes.streams.shared.paths import Path
from headrace.script.scope import MISSING

_TOPIC = Path("topic")


class JoinSettings(GroupedSettings):
    build: Literal["auto", "array", "object", "merged", "string", "buffer"] = "auto"
    """`auto` undoes a `split`, or else makes an array of `count` values. `object` names each value by `key`, and
    `merged` merges objects into one.
    """
    property: Path = path_field("payload")
    """The field to collect, and to hold the result. If it is empty, whole messages go into `payload`."""
    key: Path | None = None
    """A field such as `topic`, to collect each of its values separately. For `object`, it names the values
    instead, and is `topic` by default.
    """
    separator: Separator = ""
    """For `string` and `buffer`: text, or a list of byte values."""
    count: int | None = Field(default=None, ge=1)
    """Send once there are this many. Without it, the `parts` of a split say how many belong together."""
    timeout: Annotated[Duration, Field(gt=0)] | None = None
    """Send the collected values this long after the first message."""
    accumulate: bool = False
    """Keep the values after sending, and send again on each message."""
    use_parts: bool = True
    """Turn this off to ignore the `parts` of a split."""


class Join(Node[JoinSettings]):
    """Collects messages, also from different runs, into one. A `complete` field sends it, and `reset` clears it."""

    type_name = "join"
    category = "Streams"
    pauses = True

    def start(self, engine: Engine) -> None:
        wake_future_alarms(engine, self.identity)

    def run(self, step: Step) -> Any:
        settings, alarms = self.settings, Alarms(step)
        if step.carried:
            return alarms.wait(lambda group: self._send(step, group))
        message = step.input if isinstance(step.input, dict) else {"payload": step.input}
        parts = message["parts"] if isinstance(message.get("parts"), dict) else {}
        # With a `count`, messages that come from no split are collected too.
        build = "array" if settings.build == "auto" and settings.count and not parts else settings.build
        is_auto = build == "auto"
        if not is_auto and not settings.use_parts:
            parts = {}
        sequence = str(parts.get("id", "")) if is_auto or settings.count is None else ""
        own = self._group(step, build, sequence, parts)
        group = own.name
        collected = JoinBuffer(step.engine.state, self.identity, group)
        if "reset" in message:
            is_for_all = is_auto or (settings.key and build != "object")
            for each in (
                own.to_reset(JoinBuffer.groups(step.engine.state, self.identity)) if is_for_all else [group]
            ):
                alarms.clear(each)
                JoinBuffer(step.engine.state, self.identity, each).clear()
            return Emit()
        if is_auto and not sequence:
            step.note = {"note": 'The message has no "parts", so it does not come from a split.'}
            return Emit()
        if not is_auto and collected.join_format and collected.join_format.build != build:
            collected.clear()  # A deploy has changed the `build` setting.
        is_first = not collected.join_format
        self._add(step, build, collected, message, parts)
        if not collected.join_format:
            return Emit()
        target = settings.count or parts.get("count")
        if "complete" in message or (isinstance(target, int) and 0 < target <= collected.size):
            alarms.clear(group)
            return self._send(step, group)
        if settings.timeout and (is_first or "restartTimeout" in message):
            alarms.set(group, settings.timeout)
        return Emit()

    def _group(self, step: Step, build: str, sequence: str, parts: dict[str, Any]) -> Group:
        settings = self.settings
        is_split_in_this_run = sequence.startswith(ids.show(step.run_id))
        is_object = (parts.get("type") if build == "auto" else build) == "object"
        key = None if is_object or (is_split_in_this_run and build == "auto") else settings.key
        group = Group.of(step, key, across_sessions=settings.across_sessions or is_split_in_this_run)
        return group._replace(key="\t".join(filter(None, (group.key, sequence))))

    def _add(
        self, step: Step, build: str, collected: JoinBuffer, message: dict[str, Any], parts: dict[str, Any]
    ) -> None:
        settings = self.settings
        if build == "auto":
            join_format, key = collected.join_format or _format_from_parts(parts), parts.get("key")
            value = Path(join_format.property).read(message)
        else:
            join_format = JoinFormat(build, settings.property.source or "payload", settings.separator, False)
            key, value = key_in(step, settings.key or _TOPIC) or None, settings.property.read(message)
        entries: list[tuple[Any, Any]] = []
        if join_format.build == "merged":
            entries = [*value.items()] if isinstance(value, dict) else []
        elif join_format.build == "object":
            entries = [] if key is None else [(str(key), None if value is MISSING else value)]
        elif build == "auto" and isinstance(index := parts.get("index"), int):
            entries = [(index, None if value is MISSING else value)]
        elif value is not MISSING:
            entries = [(None, value)]
        if not entries and "complete" not in message:
            step.note = {"note": f"The message has nothing to add to the {join_format.build} value."}
        if join_format.build == "object" and not entries:
            message = {"complete": True} if "complete" in message and collected.join_format else {}
        if message:
            collected.add(join_format, message, entries)

    def _send(self, step: Step, group: str) -> Any:
        collected = JoinBuffer(step.engine.state, self.identity, group)
        if not collected.join_format:
            return Emit()
        message = collected.joined()
        if "complete" in message or not self.settings.accumulate:
            collected.clear()
        parts = message.get("parts")
        outer = {"parts": parts["parts"]} if isinstance(parts, dict) and "parts" in parts else {}
        return {name: value for name, value in message.items() if name not in ("parts", "complete")} | outer


def _format_from_parts(parts: dict[str, Any]) -> JoinFormat:
    try:
        build, separator = parts.get("type", "array"), parts.get("ch", "")
        property = Path(parts.get("property", "payload")).source or "payload"
        return JoinFormat(
            build, property, [*as_bytes(separator)], parts.get("len", 1) > 1 and build == "array"
        )
    except (TypeError, ValueError) as error:
        raise HeadraceError("bad_value", f'"parts" does not have the format of a split: {error}.') from None
