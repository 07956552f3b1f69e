"""The translation of one original node: one Headrace node, or a short chain of them."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from headrace.importers.credentials import REFUSAL, without_secrets, without_secrets_in
from headrace.importers.draft import Draft
from headrace.importers.report import Kind
from headrace.importers.scripts import tidy
from headrace.nodes.streams.shared.fields import MOST_OUTPUTS, numbered_ports

if TYPE_CHECKING:
    from headrace.importers.bundle import Bundle

Exit = tuple[str, str]
"""A node's name and one of its ports."""


class Unsupported(Exception):
    """A node cannot be translated. The message becomes the placeholder's reason."""


class Translation:
    def __init__(self, bundle: "Bundle", draft: Draft, id: str, name: str, label: str) -> None:
        self.bundle = bundle
        self.draft = draft
        self.id = id
        self.name = name
        self.label = label
        self.names: list[str] = []
        self.entry: str | None = None
        self.exits: list[list[Exit]] = []
        """The ports that stand for each of the original node's outputs."""
        self.is_ready = True
        self._notes: list[tuple[Kind, str]] = []

    def build(
        self, translate: Callable[[], object], type: str, settings: dict[str, Any], outputs: int
    ) -> None:
        """Run `translate`. If it fails, replace what it added with a placeholder."""
        edges = len(self.draft.edges)
        try:
            if reason := self.bundle.refusals.get(self.id):
                raise Unsupported(reason)
            translate()
        except (Unsupported, ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            for name in self.names:
                del self.draft.nodes[name]
            del self.draft.edges[edges:]
            self.names, self.entry, self.exits, self._notes, self.is_ready = [], None, [], [], False
            reason = (
                str(error)
                if isinstance(error, Unsupported)
                else f"Its settings cannot be read ({error!s:.100})."
            )
            self.add("placeholder", **placeholder(reason, type, settings, outputs))
            self.exits = self.numbered(self.name, outputs)
            self._notes.append(("placeholder", without_secrets_in(reason)))
        self.bundle.report.count(is_ready=self.is_ready)
        for kind, message in self._notes:
            self.bundle.report.add(kind, message, self.draft.id, self.name)

    def add(self, type: str, role: str = "", sources: list[Exit] | None = None, **settings: Any) -> str:
        """Add to the chain. The node without a `role` carries the original's name and place."""
        name = self.draft.name_for(f"{self.name} {role}") if role else self.name
        label = {"displayName": self.label} if self.label and not role else {}
        self.draft.add(type, name, label | settings, beside=self.name if role else None)
        self.draft.origins[name] = self.id
        for source, port in (self.exits[0] if self.exits else []) if sources is None else sources:
            self.draft.connect(source, name, port)
        self.names.append(name)
        self.entry, self.exits = self.entry or name, [[(name, "main")]]
        return name

    def script(
        self,
        code: str,
        role: str = "",
        sources: list[Exit] | None = None,
        outputs: int = 1,
        initialize: str = "",
    ) -> str:
        if any(without_secrets_in(text) != text for text in (code, initialize)):
            raise Unsupported(REFUSAL)
        if outputs > MOST_OUTPUTS:
            raise Unsupported(f"It needs more than {MOST_OUTPUTS} outputs.")
        settings = {"outputs": None if outputs == 1 else outputs, "initialize": tidy(initialize) or None}
        name = self.add("function", role, sources, **settings, code=tidy(code))
        self.exits = self.numbered(name, outputs)
        return name

    def numbered(self, name: str, outputs: int) -> list[list[Exit]]:
        return [[(name, port)] for port in numbered_ports(outputs)]

    def note_difference(self, message: str) -> None:
        self._notes.append(("difference", message))

    def todo(self, message: str) -> None:
        self._notes.append(("todo", message))

    def add_detached_placeholder(self, role: str, reason: str, settings: dict[str, Any]) -> None:
        """Add an unconnected placeholder for a part of the original that is not imported. The rest works."""
        name = self.draft.name_for(f"{self.name} {role}")
        self.draft.add("placeholder", name, placeholder(reason, None, settings, 0), beside=self.name)
        self.names.append(name)
        self.is_ready = False
        self._notes.append(("placeholder", reason))

    def secret(self, purpose: str, value: str | None) -> str:
        """A reference to a secret, whose value goes to the key store if the file holds it."""
        return self.bundle.secret(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", f"{self.name} {purpose}"), value)


def placeholder(reason: str, type: str | None, settings: dict[str, Any], outputs: int) -> dict[str, Any]:
    kept = {key: value for key, value in settings.items() if value not in ("", None, [], {})}
    return {
        "originalType": type,
        "reason": without_secrets_in(reason),
        "outputs": None if outputs == 1 else outputs,
        "settings": without_secrets(kept) or None,
    }
