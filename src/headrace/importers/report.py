"""The report of an import: how many nodes work, and everything that does not work as it did."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Kind = Literal["placeholder", "difference", "todo"]
_HEADINGS: dict[Kind, str] = {
    "placeholder": "Placeholders, which fail when a run reaches them",
    "difference": "Works, but differently",
    "todo": "To do",
}


@dataclass(frozen=True)
class Item:
    kind: Kind
    flow: str
    node: str
    message: str


@dataclass
class Report:
    nodes: int = 0
    """The original's working nodes. Comments, tabs and groups do not count."""
    ready: int = 0
    items: list[Item] = field(default_factory=list)

    def add(self, kind: Kind, message: str, flow: str = "", node: str = "") -> None:
        self.items.append(Item(kind, flow, node, message))

    def count(self, *, is_ready: bool) -> None:
        self.nodes += 1
        self.ready += is_ready

    @property
    def share(self) -> float:
        return self.ready / self.nodes if self.nodes else 1.0

    def as_json(self) -> dict[str, Any]:
        items = [asdict(item) for item in dict.fromkeys(self.items)]
        return {
            "nodes": self.nodes,
            "ready": self.ready,
            "share": self.share,
            "items": items,
            "text": str(self),
        }

    def __str__(self) -> str:
        lines = [f"{self.ready} of {self.nodes} nodes are ready ({int(self.share * 100)}%)."]
        for kind, heading in _HEADINGS.items():
            places: dict[str, list[str]] = {}
            for item in dict.fromkeys(self.items):
                if item.kind == kind:
                    places.setdefault(item.message, []).append("/".join(filter(None, (item.flow, item.node))))
            lines += ["", f"{heading}:"] if places else []
            for message, where in places.items():
                lines += [f"- {message}", *([f"  In {', '.join(filter(None, where))}"] if any(where) else [])]
        return "\n".join(lines)
