from functools import cached_property
from operator import itemgetter
from typing import Annotated, Any

from pydantic import Field

from headrace.common.values import to_text
from headrace.config.settings import Duration
from headrace.engine.core import Engine
from headrace.engine.run import Run
from headrace.engine.step import Emit, Step
from headrace.engine.trigger import Trigger, TriggerSettings
from headrace.flow.checks import Check
from headrace.integrations.mqtt.inputs import Input
from headrace.integrations.mqtt.readings import Readings
from headrace.integrations.mqtt.state_cycle import NEXT_SNAPSHOT_FLAG, CycleTiming, StateCycle
from headrace.integrations.mqtt.topics import Filter, overlap
from headrace.script.scope import MISSING, child

_Positive = Annotated[Duration, Field(gt=0)]


class StatesSettings(TriggerSettings):
    system_prompt: str = Field(default="", json_schema_extra={"format": "multiline"})
    """Emitted as `sysPrompt`: who the model is, and what it should achieve."""
    environment_description: str = Field(default="", json_schema_extra={"format": "multiline"})
    """Emitted as `envPrompt`: what the topics mean."""
    initial_delay: Duration = 30
    """The time from the first message to the first snapshot."""
    every: Duration = 10
    """The minimum time between snapshots, unless a script asks for the next one."""
    keep: bool = False
    """Keep the readings after a snapshot, so that the next one also has the topics that sent nothing new."""
    require: dict[Filter, _Positive] = Field(default_factory=dict)
    """Topic filters, each with the maximum age of its readings. If one is missing or too old, the snapshot goes
    to `stale`.
    """
    max_age: _Positive = 60
    """A cycle starts no more effects once its snapshot is this old."""


class AgentStates(Trigger[StatesSettings]):
    """Keeps the latest payload of each topic, and starts one run at a time on a snapshot of them."""

    type_name = "agentStates"
    category = "Factory"
    ports = ("main", "stale")
    output_fields = ("sysPrompt", "envPrompt", "state", "ages", "stale")
    is_unattended = True
    supplies_prompt = True
    pauses = True
    _cycle: StateCycle | None = None

    @cached_property
    def _timing(self) -> CycleTiming:
        settings = self.settings
        scripts = (
            getattr(node.settings, field, None)
            for node in self.flow.nodes.values()
            for field in ("code", "initialize")
        )
        is_scripted = any(NEXT_SNAPSHOT_FLAG in str(getattr(script, "source", script)) for script in scripts)
        silence = min(settings.require.values(), default=None)
        return CycleTiming(settings.initial_delay, settings.every, settings.max_age, silence, is_scripted)

    def check(self, check: Check) -> None:
        if not self.sources:
            self.warn("nothing leads here, so it has no readings. Add an edge from an mqttIn.")

    def cycle(self, engine: Engine) -> StateCycle:
        if self._cycle is None or self._cycle.readings.state is not engine.state:
            self._cycle = StateCycle(
                engine,
                self.identity,
                self.flow.identity,
                self._timing,
                lambda *given: self._begin(engine, *given),
            )
        return self._cycle

    def start(self, engine: Engine) -> None:
        self.cycle(engine).start()

    def stop(self, engine: Engine) -> None:
        self.cycle(engine).stop()
        self._cycle = None

    def as_input(self, body: Any) -> Any:
        state = body.get("state", body) if isinstance(body, dict) else None
        state = state if isinstance(state, dict) else {"default": body}
        return self._describe(state, dict.fromkeys(state, 0))

    def run(self, step: Step) -> Any:
        if step.source:
            self._cache(step)
            return Emit()
        return Emit(("stale", step.input)) if "stale" in step.input else super().run(step)

    def _cache(self, step: Step) -> None:
        message, origin = (
            step.lookup("input"),
            step.origin.input if isinstance(step.origin.trigger, Input) else {},
        )
        topic, payload = child(message, "topic"), child(message, "payload")
        live = step.engine.graph.by_identity.get(
            self.identity
        )  # The run may be on an older version of the flow.
        if payload is MISSING:
            step.note = {"note": "The message has no payload, so it is not cached."}
        elif isinstance(live, AgentStates):
            is_old = any(each.get(mark) for each in (message, origin) for mark in ("retain", "queued"))
            name = "default" if topic in (MISSING, None, "") else to_text(topic)
            readings = live.cycle(step.engine).readings
            readings.put(name, payload, None if is_old or step.is_recovering else step.engine.clock.now())
            readings.store_with_next_commit()

    def _begin(self, engine: Engine, readings: Readings, now: float) -> Run:
        stored = sorted(readings.stored.items(), key=itemgetter(0))
        snapshot = self._describe(
            {topic: payload for topic, (payload, _) in stored},
            {topic: _age(at, now) for topic, (_, at) in stored},
        )
        run = engine.start(self, snapshot, deadline=now + self.settings.max_age)
        if not self.settings.keep:
            readings.clear()
        return run

    def _describe(self, state: dict[str, Any], ages: dict[str, Any]) -> dict[str, Any]:
        settings, stale = self.settings, []
        for filter, oldest in settings.require.items():
            topics = [topic for topic in ages if overlap(filter, topic)]
            stale += (
                [each for each in topics if ages[each] is None or ages[each] > oldest] if topics else [filter]
            )
        prompts = {"sysPrompt": settings.system_prompt, "envPrompt": settings.environment_description}
        return prompts | {"state": state, "ages": ages} | ({"stale": stale} if stale else {})


def _age(at: float | None, now: float) -> float | None:
    """A reading's age. It is unknown for a time in the future, which was recorded while the clock was ahead."""
    return None if at is None or at > now + 1 else round(max(now - at, 0), 3)
