"""Makes cases of stored conversations. They are read for each evaluation, so an erased customer is in none."""

from collections.abc import AsyncIterator, Hashable
from datetime import UTC, datetime
from typing import Any

from headrace.common.values import from_python
from headrace.engine import ids, trace
from headrace.engine.log import StoredRun
from headrace.engine.trigger import AnyTrigger
from headrace.evaluation.files import Case, Place
from headrace.evaluation.settings import CaseSettings, Conversations, StoredCases
from headrace.runtime import Agent
from headrace.store import listings
from headrace.store.rows import RunRow
from headrace.testing.judge import same_meaning
from headrace.testing.recording import steps_of

_PAGE = 1000


async def stored_cases(agent: Agent, trigger: AnyTrigger, place: Place, stored: StoredCases) -> list[Case]:
    chosen, latest = stored.conversations, dict[Hashable, RunRow]()
    async for row in _rows(agent, flow=trigger.flow.id, session=chosen.session, customer=chosen.customer):
        if row.trigger == trigger.name:
            latest.setdefault(_conversation(row), row)
        if len(latest) == chosen.last:
            break
    cases = []
    for row in latest.values():
        runs = await _first_runs(agent, row, chosen.max_turns)
        steps = from_python(agent.engine.secrets.scrub_input(await steps_of(agent, runs)))
        if not steps:  # Its only message is still being gathered.
            continue
        settings = CaseSettings.model_validate(_without_script(steps, chosen))
        # A search changes nothing, and must answer the model's new query.
        effects = (effect for run in runs for effect in trace.effects(run.records))
        for name in {effect["name"] for effect in effects if effect["kind"] == "knowledge"}:
            settings.stubs.pop(name.rpartition("/")[2], None)
        settings.stubs |= stored.stubs
        settings.expect = stored.expect
        name = f"Session {row.session}" if row.kept else f"Run {ids.show(row.id)}"
        cases.append(Case(name, place, settings, datetime.fromtimestamp(runs[0].entries[0].started, UTC)))
    return cases


async def _rows(agent: Agent, **filters: Any) -> AsyncIterator[RunRow]:
    before = None
    while rows := await listings.runs(agent.database, _PAGE, before=before, **filters):
        for row in rows:
            yield row
        before = rows[-1].id


def _conversation(row: RunRow) -> Hashable:
    if row.kept:
        return row.session_key
    return row.conversation_key("history", row.history) if row.history else row.id


async def _first_runs(agent: Agent, last: RunRow, count: int) -> list[StoredRun]:
    rows = [last]
    if last.kept or last.history:
        narrowed = {"session": last.session} if last.kept else {"customer": last.customer}
        found = _rows(agent, flow=last.flow, **narrowed)
        rows = [row async for row in found if _conversation(row) == _conversation(last)]
    return [await StoredRun.load(agent.engine.store, row.id) for row in rows[::-1][:count]]


def _without_script(steps: list[dict[str, Any]], chosen: Conversations) -> dict[str, Any]:
    """Keep what the customer and the world did. The results are pooled, because a model may call in another turn."""
    stubs: dict[str, list[Any]] = {}
    for step in steps:
        step.pop("model", None)
        for name, results in step.pop("stubs", {}).items():
            stubs.setdefault(name, []).extend(results)
        was = step.pop("expect", {})
        expect: dict[str, Any] = {
            name: was[name] for name in ("path", "calls") if name in chosen.same and name in was
        }
        if "response" in chosen.same and was.get("response"):
            expect["judge"] = same_meaning(was["response"])
        if expect:
            step["expect"] = expect
    return {"steps": steps, "stubs": stubs}
