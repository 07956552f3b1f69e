"""Writes a real run, with the turns of its conversation that came before, as a scenario."""

import asyncio
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from headrace.authoring import yaml_style
from headrace.common.errors import HeadraceError
from headrace.common.values import from_python
from headrace.config.document import Location
from headrace.engine import ids, trace
from headrace.engine.clock import iso
from headrace.engine.log import StoredRun
from headrace.engine.trigger import AnyTrigger
from headrace.flow.graph import TEST_RUN_SUFFIX
from headrace.runtime import Agent
from headrace.store import listings
from headrace.testing.observer import parse_reply_body
from headrace.testing.runner import open_runner
from headrace.testing.sandbox import Subject
from headrace.testing.scenario import ScenarioSettings

Event = tuple[float, dict[str, Any] | None]
"""A time, and the step that was taken then. Without a step, a timer fired."""
_MAX_TURNS = 1000
_MAY_VARY = ("outputs", "calls", "memory", "reply", "response")


async def scenario_of(agent: Agent, run_or_session: str) -> str:
    runs = await _runs(agent, run_or_session)
    engine, first = agent.engine, runs[0]
    graph = await engine.versions.graph(runs[-1].row.version)
    scenario: dict[str, Any] = {
        "name": f"Run {runs[-1].result.id} of {first.row.flow.removesuffix(TEST_RUN_SUFFIX)}",
        "now": iso(first.entries[0].started),
        "timers": False,
        "steps": await steps_of(agent, runs),
    }
    scenario = from_python(engine.secrets.scrub_input(scenario))
    # Replay the scenario on the run's own version. Whatever still differs must come from a clock or a random
    # number, so it is removed from the expectations.
    with suppress(HeadraceError):
        settings = ScenarioSettings.model_validate(scenario)
        async with open_runner(
            Subject(agent.project.root, graph.sources, engine.toolbox), settings
        ) as runner:
            for location in [difference.location async for difference in runner.run(settings.steps)]:
                _drop_expectation(scenario, location)
    return await asyncio.to_thread(yaml_style.document, scenario)


async def _runs(agent: Agent, name: str) -> list[StoredRun]:
    """A run, or a session's latest run, after the earlier runs of its session."""
    store = agent.engine.store
    try:
        last = await StoredRun.load(store, ids.read(name))
    except HeadraceError:
        latest = await listings.runs(agent.database, 1, session=name)
        if not latest:
            raise ids.not_found(name, "run or session") from None
        last = await StoredRun.load(store, latest[0].id)
    row = last.row
    earlier = await listings.runs(agent.database, _MAX_TURNS, before=row.id, session=row.session)
    earlier = [each for each in earlier if each.session_key == row.session_key]
    return [*[await StoredRun.load(store, each.id) for each in reversed(earlier)], last]


async def steps_of(agent: Agent, runs: Sequence[StoredRun]) -> list[dict[str, Any]]:
    """A chat goes on while a run waits for a person. Such runs are recorded together, in order of time."""
    engine, groups, waits_until = agent.engine, list[list[tuple[StoredRun, AnyTrigger]]](), 0.0
    for run in runs:
        graph = await engine.versions.graph(run.row.version)
        trigger = engine.trigger(f"{run.row.flow}/{run.row.trigger}", graph)
        if trigger.is_chat and "delivery" in run.values[0] and not _inputs(run)[1:]:
            continue  # It was no turn of its own: a later message took it along.
        if run.entries[0].started >= waits_until:
            groups.append([])
        groups[-1].append((run, trigger))
        asked = (each for each in run.records if each.phase == "asked")
        waits_until = max(
            [waits_until, *(each.at for each in asked if trigger.is_chat or "answer" in each.data)]
        )
    return [step for group in groups for step in _steps(group)]


def _send(run: StoredRun, trigger: AnyTrigger) -> dict[str, Any]:
    input = _inputs(run)[-1]
    body = trigger.body(input)
    if trigger.is_chat:
        body = {name: value for name, value in body.items() if name != "delivery"}
    send: dict[str, Any] = {"send": body, "trigger": f"{trigger.flow.real_id}/{trigger.name}"}
    if run.row.verified_customer:
        send["customer"] = run.row.verified_customer
    if trigger.emits_request:
        send["request"] = {
            name: input[name] for name in ("method", "query", "headers", "auth") if input[name]
        }
    return send


def _inputs(run: StoredRun) -> list[Any]:
    """What arrived, and for a channel's message the turn that was made of it, with its files and its burst."""
    return [value for entry, value in zip(run.entries, run.values, strict=True) if entry.kind == "input"]


def _steps(group: Sequence[tuple[StoredRun, AnyTrigger]]) -> list[dict[str, Any]]:
    runs = [run for run, _ in group]
    # The files are in the input already.
    effects = [
        effect for run in runs for effect in trace.effects(run.records) if effect["kind"] != "download"
    ]
    if runs[1:]:
        effects.sort(key=lambda effect: effect["startedAt"])
    # Leave out the model calls made inside a tool, because the tool is stubbed.
    asked = [
        effect
        for effect in effects
        if effect["kind"] == "model" and ".llm." not in effect["key"].rpartition("#")[2]
    ]
    answers = [
        _scripted(effect) | _answer(effect) for effect in asked if effect["status"] in ("done", "failed")
    ]
    stubs: dict[str, list[dict[str, Any]]] = {}
    for effect in effects:
        # In a chat, a message may be part of the response, which a stub would leave out.
        if effect["kind"] != "model" and not (effect["kind"] == "message" and group[0][1].is_chat):
            stubs.setdefault(_name(effect), []).append(_scripted(effect) | _stub(effect))
    events = [(run.entries[0].started, _send(run, trigger)) for run, trigger in group]
    steps = [*_in_order([*events, *(event for run in runs for event in _waits(run))])]
    steps[0] |= {name: script for name, script in (("model", answers), ("stubs", stubs)) if script}
    steps += [{"cancel": True} for run in runs if run.row.status == "cancelled"]
    steps[-1]["expect"] = {"calls": _calls(effects)} if runs[1:] else _expectation(runs[0], effects)
    return steps


def _waits(run: StoredRun) -> Iterator[Event]:
    """What the run waited for: time, and staff."""
    approvals = {key for key, phase, _, data in run.records if phase == "asked" and "arguments" in data}
    for key, phase, at, data in run.records:
        if phase == "noted" and key.endswith(".until") and data <= run.row.updated:
            yield data, None
        elif phase == "noted" and ":handover.message." in key:
            yield at, {"staff": data["text"]}
        elif phase != "asked" or "messages" in data:  # A hand-over's last record only adds the messages.
            continue
        elif "answer" in data:  # The customer's answer is a run of its own.
            yield from [(at, None)] if data["answer"] == "" and at >= data["until"] else []
        elif data["status"] == "expired":
            yield at, None
        elif data["status"] == "returned":
            yield at, {"handBack": data["note"] or True}
        elif data["status"] in ("approved", "rejected"):
            which = data["arguments"] if isinstance(data["arguments"], dict) and len(approvals) > 1 else True
            yield at, {"approve" if data["status"] == "approved" else "reject": which}


def _in_order(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    first, *later = events
    now = first[0]
    for at, step in (first, *sorted(later, key=lambda event: event[0])):
        if step is None:
            yield {"advance": max(math.ceil(at - now), 0)}
            now = at
        else:
            yield step


def _calls(effects: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    actions = [effect for effect in effects if effect["kind"] not in ("model", "handler")]
    return [{"call": _name(effect), "arguments": effect["arguments"]} for effect in actions]


def _expectation(run: StoredRun, effects: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    shown: Mapping[str, Any] = trace.trace(run)
    scripted = {effect["node"] for effect in effects}
    computed = [
        step
        for step in shown["steps"]
        if step["kind"] == "step" and step["port"] and step["node"] not in scripted
    ]
    expected = {
        "path": shown["path"],
        "outputs": {step["node"]: step["output"] for step in computed if step["output"] is not step["input"]},
        "calls": _calls(effects),
        **{name: shown[name] for name in ("status", "response", "reply", "memory")},
    }
    parse_reply_body(expected)
    return {name: value for name, value in expected.items() if value or name == "calls"}


def _name(effect: Mapping[str, Any]) -> str:
    return str(effect["name"].rpartition("/")[2])


def _scripted(effect: Mapping[str, Any]) -> dict[str, Any]:
    branch = effect["step"].rsplit("/", 2)[0] + "/" if effect["step"].count("/") > 1 else None
    fields = {"node": effect["node"] if effect["kind"] == "model" else None, "branch": branch}
    if effect["status"] != "done":
        error = dict(effect.get("error") or {"message": "It had not finished."})
        is_cut_off = effect["status"] != "failed" or error.get("code") == "outcome_unknown"
        fields |= {
            "error": error.pop("message"),
            "code": error.pop("code", None),
            "details": error,
            "cutOff": is_cut_off,
        }
    return {name: value for name, value in fields.items() if value}


def _answer(effect: Mapping[str, Any]) -> dict[str, Any]:
    message = effect.get("result", {}).get("message", {})
    calls = [{"call": call["name"], "arguments": call["arguments"]} for call in message.get("toolCalls", ())]
    return {name: value for name, value in (("text", message.get("content")), ("calls", calls)) if value}


def _stub(effect: Mapping[str, Any]) -> dict[str, Any]:
    match effect:
        case {"result": {"$memory": memory, "$result": result}}:
            return {"result": result, "memory": memory}
        case {"result": result}:
            return {"result": result}
    return {}


def _drop_expectation(scenario: dict[str, Any], location: Location) -> None:
    """Remove the innermost expected field at `location`, unless it describes the path that the run took."""
    fields = [index for index, key in enumerate(location) if isinstance(key, str)]
    if (
        location[2:3] != ("expect",)
        or location[3] not in _MAY_VARY
        or location[fields[-1]] in ("calls", "call")
    ):
        return
    holder: Any = scenario
    with suppress(KeyError):
        for key in location[: fields[-1]]:
            holder = holder[key]
        del holder[location[fields[-1]]]
