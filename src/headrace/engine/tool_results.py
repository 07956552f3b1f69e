"""The `results` that `allowIf` and `confirm` see: the latest result of each tool."""

from bisect import bisect_left
from contextlib import suppress
from operator import itemgetter
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.values import from_json
from headrace.engine.log import Entry
from headrace.engine.step import Step


def latest(step: Step) -> dict[str, Any]:
    """From the turns that the step's model can see, and from its run."""
    results = {}
    for message in (step.model_conversation or step.session).messages:
        if message["role"] == "tool" and not message.get("isError"):
            results[message["name"]] = message["content"]
            with suppress(ValueError, HeadraceError):
                results[message["name"]] = from_json(message["content"])
    return results | _in_run(step)


def _in_run(step: Step, except_under: tuple[str, ...] = ()) -> dict[str, Any]:
    """A batch's item sees its own results and those from before the batch, and never another item's."""
    run, item = step.run, step.frame.item
    results, first_entry, first_record = {}, 0, 0
    if item and (batch := run.frames[item].caller):
        if batch.results_before is None:
            batch.results_before = _in_run(batch, (batch.key(""),))
        results, first_entry = dict(batch.results_before), _start_of_item(step)
        first_record = bisect_left(run.records, step.log_entry(first_entry)[0].started, key=itemgetter(2))

    def is_visible(key: str) -> bool:
        return key.startswith(item) and not key.startswith(except_under)

    for key, phase, _, details in run.records[first_record:]:
        if phase == "started" and details["kind"] == "tool" and is_visible(key):
            _, phase, _, result = run.latest[key]
            if phase == "done":
                is_wrapped = isinstance(result, dict) and "$memory" in result
                results[details["name"].rpartition("/")[2]] = result.get("$result") if is_wrapped else result
    for entry, output in map(step.log_entry, range(first_entry, step.log_length)):
        node = run.graph.nodes[entry.node]
        if (entry.kind, entry.port) == ("step", "main") and node.attached_to and is_visible(entry.frame):
            results[node.name] = output
    return results


def _start_of_item(step: Step) -> int:
    """The position of the entry with which the step's item began."""
    position, start = step.source, ("branch", step.frame.item)
    while ((entry := Entry._make(step.run.entries[position])).kind, entry.frame) != start:
        position = entry.source
    return position
