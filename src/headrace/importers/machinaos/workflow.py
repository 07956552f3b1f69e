"""A MachinaOs workflow as it is written: its parameters in any of their places, and its templates."""

import re
from typing import Any

from pydantic.alias_generators import to_camel

from headrace.common.values import map_leaves, to_text
from headrace.importers.draft import literal
from headrace.importers.translation import Translation

Raw = dict[str, Any]
TEMPLATE = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")
_KEYS = re.compile(r"[\w-]+(?:\.[\w-]+|\[\d+\])*")
_RENAMED = {
    "webhookTrigger": {"json": "body"},
    "httpRequest": {"data": "body"},
    "aiAgent": {"finish_reason": "stop_reason", "thinking": "reasoning"},
    "chatAgent": {"finish_reason": "stop_reason", "thinking": "reasoning"},
}


def fields_in(value: Any) -> Raw:
    return value if isinstance(value, dict) else {}


class Original:
    def __init__(self, raw: Raw, stored: Raw) -> None:
        self.raw = raw
        self.id, self.type = to_text(raw["id"]), raw["type"]
        self.parameters: Raw = {}
        for place in (fields_in(raw.get("data")), stored):
            for layer in (fields_in(place.get("parameters")), place, fields_in(place.get("options"))):
                given = {to_camel(key) if "_" in key else key: value for key, value in layer.items()}
                self.parameters |= {key: value for key, value in given.items() if value not in ("", None)}
        self.label = to_text(
            fields_in(raw.get("data")).get("label") or self.parameters.get("displayName", "")
        )
        self._asked = {"label", "displayName", "parameters", "options"}
        self.sources: list[Original] = []
        self.is_tool = False
        self.translation: Translation
        self.result = ""
        """The name of the translated node whose output templates read in place of this node's."""

    def get(self, *keys: str, default: Any = None) -> Any:
        self._asked.update(keys)
        return next((self.parameters[key] for key in keys if key in self.parameters), default)

    def unread(self) -> Raw:
        """The parameters that nothing has asked for yet."""
        return {key: value for key, value in self.parameters.items() if key not in self._asked}

    def text(self, *keys: str, default: str = "") -> str:
        return to_text(self.get(*keys, default=default))

    def number(self, *keys: str, default: float | None = None) -> float | None:
        given = self.get(*keys, default=default)
        return None if given is None else int(float(given)) if float(given).is_integer() else float(given)

    def path(self, path: str) -> str:
        """A path into its output, as Headrace names the fields."""
        return re.sub(r"^\w+", lambda first: _RENAMED.get(self.type, {}).get(first[0], first[0]), path)


class Workflow:
    def __init__(self, originals: list[Original]) -> None:
        self.originals, self._types = originals, {each.type for each in originals}
        # A label wins over a type, and the first node of a type over later ones.
        self._by_key = {
            "".join(key.lower().split()): each
            for attribute in ("id", "type", "label")
            for each in reversed(originals)
            if (key := getattr(each, attribute))
        }

    def has(self, *types: str) -> bool:
        return not self._types.isdisjoint(types)

    def find(self, reference: str) -> Original | None:
        return self._by_key.get(reference.partition(".")[0].lower())

    def template(self, owner: Original, value: Any, *, may_be_empty: bool = True) -> Any:
        """In MachinaOs a missing value is empty text, and real flows rely on that."""

        def translate(text: Any) -> Any:
            if not isinstance(text, str):
                return text
            parts = TEMPLATE.split(text)
            return "".join(expression(part) if at % 2 else literal(part) for at, part in enumerate(parts))

        def expression(reference: str) -> str:
            key, _, path = reference.partition(".")
            node = self.find(key) or (
                owner.sources[0] if key in ("input", "$json") and owner.sources else None
            )
            if node is None or (path and not _KEYS.fullmatch(path)):
                owner.translation.note_difference(
                    f"{{{{{reference}}}}} refers to nothing in the file, and is left empty as before."
                )
                return ""
            name = node.result if self.find(key) else "input"
            steps = re.sub(r"\.(\w*-[\w-]*)", r"['\1']", f".{node.path(path)}") if path else ""
            plain_text = (
                f" ?? {name}" if node.type == "chatTrigger" and path in ("message", "chatInput") else ""
            )
            return f"{{{{{name}{steps}{plain_text}{' ?? ' + repr('') if may_be_empty else ''}}}}}"

        return map_leaves(value, translate)
