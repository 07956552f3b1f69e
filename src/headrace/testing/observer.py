"""Collects what the runs in a sandbox do, one turn at a time."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from headrace.common.values import from_json, to_text
from headrace.engine import trace
from headrace.engine.log import Entry, Result
from headrace.engine.run import Run
from headrace.engine.trace_types import Spending


@dataclass
class Turn:
    """What happened during one step of a scenario."""

    action: str
    input: Any = None
    said: str = ""
    """What the flow said in this step, or else the body of its webhook's reply."""
    path: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    results: list[dict[str, Any]] = field(default_factory=list)
    """The same calls, each with its `result` or `error`."""
    citations: list[dict[str, Any]] = field(default_factory=list)
    model_calls: int = 0
    unscripted: list[str] = field(default_factory=list)
    """A message for each effect that had no stub or answer."""
    failures: list[str] = field(default_factory=list)
    """The error messages of the runs that failed."""
    seconds: float = 0


class Observer:
    def __init__(self) -> None:
        self.turn = Turn("start")
        self.results: dict[int, Result] = {}
        self.latest: Result | None = None
        self._before: dict[int, Result | None] = {}
        """For each run that has changed in this turn, its result before that."""
        self._seen: dict[int, int] = {}
        """How many entries of each run have been looked at."""
        self._outputs: dict[str, Any] = {}
        self._spent: dict[int, tuple[int, float, int]] = {}

    def begin(self, action: str, input: Any) -> Turn:
        self.turn, self._before = Turn(action, input), {}
        return self.turn

    def end(self) -> None:
        news = (_said_since(earlier, self.results[number]) for number, earlier in self._before.items())
        # A run that confirms a call repeats what the waiting run then says.
        self.turn.said = "\n\n".join(dict.fromkeys(filter(None, news)))

    def observe(self, run: Run, result: Result) -> None:
        run, turn = run.with_log(), self.turn
        for position in range(self._seen.get(run.id, 1), len(run.entries)):
            entry, value = Entry(*run.entries[position]), run.values[position]
            name = entry.node.partition("/")[2]
            turn.path += [name] * (entry.kind == "step")
            if entry.kind == "step" and entry.port:
                self._outputs[name] = value
                if run.graph.nodes[entry.node].calls_model and isinstance(value, dict):
                    turn.citations += value.get("citations") or ()
        self._seen[run.id] = len(run.entries)
        self._spent[run.id] = run.tokens, run.cost, run.unpriced
        if result.has_ended and result.status in ("failed", "uncertain") and result.error:
            turn.failures.append(f"{result.error['node']} failed: {result.error['message']}")
        self._before.setdefault(run.id, self.results.get(run.id))
        self.latest = self.results[run.id] = result

    @property
    def spending(self) -> Spending:
        tokens, cost, unpriced = map(sum, zip((0, 0, 0), *self._spent.values(), strict=True))
        return trace.spending(int(tokens), cost, int(unpriced))

    def actual(self, turns: Sequence[Turn]) -> dict[str, Any]:
        """What an expectation is compared with: these turns, and the run that changed last."""
        latest = self.latest
        outcome: dict[str, Any] = (
            dict(trace.outcome(latest)) if latest else dict.fromkeys(("status", "response", "error"))
        )
        parse_reply_body(outcome)
        return {
            **outcome,
            "said": self.turn.said,
            "outputs": self._outputs,
            "path": [name for turn in turns for name in turn.path],
            "calls": [call for turn in turns for call in turn.calls],
            "citations": [citation for turn in turns for citation in turn.citations],
            "modelCalls": sum(turn.model_calls for turn in turns),
        }


def parse_reply_body(outcome: dict[str, Any]) -> None:
    """Parse a reply's body if it is JSON, so that a scenario can compare it as a structure."""
    if reply := outcome.get("reply"):
        with suppress(ValueError):
            reply["body"] = from_json(reply["body"])


def _said_since(earlier: Result | None, result: Result) -> str:
    if result.replies:
        return "\n\n".join(text for text in result.replies if not earlier or text not in earlier.replies)
    return to_text(result.reply.body) if result.reply and not (earlier and earlier.reply) else ""
