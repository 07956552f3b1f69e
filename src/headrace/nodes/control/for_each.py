from typing import Any, Literal

from pydantic import Field

from headrace.common.errors import HeadraceError
from headrace.common.values import to_text
from headrace.engine.branches import batch
from headrace.engine.effects import RecordedError
from headrace.engine.step import Emit, Step
from headrace.flow.checks import Check
from headrace.flow.graph import reach
from headrace.flow.node import AnyNode, Node
from headrace.flow.schema import NodeSettings
from headrace.script.templates import Template

MOST_ITEMS = 100_000


class ForEachSettings(NodeSettings):
    items: Template
    """A list, or a template that gives one."""
    concurrency: int = Field(default=1, ge=1, le=1000)
    """How many items may be in progress at once."""
    on_error: Literal["fail", "collect"] = "fail"
    """With `collect`, a failed item is listed in `errors`, its result is null, and the other items continue."""


class ForEach(Node[ForEachSettings]):
    """Emits each item from the port `item`. Then emits from `done` the last output of each item's branch, in order."""

    type_name = "forEach"
    category = "Control"
    needs_singleton = False
    ports = ("item", "done")

    def check(self, check: Check) -> None:
        items = self.settings.items
        if not items.expressions and not isinstance(items.source, list):
            self.error("write a list, or a template such as {{input.orders}}.", "items")
        if "item" not in self.routes:
            self.warn('no edge leaves from the port "item", so the items come out unchanged.')
            return
        inside = reach([self], self._within_an_item)
        if self in inside:
            self.error('an edge leads from an item back here. Remove it: "done" fires by itself.')
        for node in inside:
            if node.settings.human_in_the_loop:
                self.error(f'"{node.name}" waits for the user, which an item cannot do.')

    async def run(self, step: Step) -> Any:
        # The items are recorded, because the template may read the clock, or memory that the items change.
        items = step.recall("items", lambda: self._items(step))
        collects = self.settings.on_error == "collect"
        outcomes = await batch(step, items, "item", self.settings.concurrency, collects=collects)
        errors = [
            outcome.failure | {"item": item}
            for item, outcome in zip(items, outcomes, strict=True)
            if isinstance(outcome, RecordedError)
        ]
        results = [None if isinstance(outcome, RecordedError) else outcome for outcome in outcomes]
        return Emit(("done", {"results": results, "errors": errors}))

    def _items(self, step: Step) -> list[Any]:
        items = self.settings.items.render(step)
        if not isinstance(items, list):
            raise HeadraceError("bad_value", f'"items" must be a list, and is {to_text(items)!r:.80}.')
        if len(items) > MOST_ITEMS:
            raise HeadraceError(
                "too_large", f"There are {len(items):,} items, and the limit is {MOST_ITEMS:,}. Split it."
            )
        return items

    def _within_an_item(self, node: AnyNode) -> list[AnyNode]:
        """The next nodes in an item's branch.

        Calls to other flows are left out: `runFlow` checks them, and they may recurse to here.
        """
        ports = ("item",) if node is self else node.routes.keys() - {"call"}
        return [edge.target for port in ports for edge in node.routes[port].edges if edge.target]
