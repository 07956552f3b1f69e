"""The base class of every node type, and the edges that leave a node."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, get_args

from pydantic import BaseModel

from headrace.common.values import to_text
from headrace.config.document import Location
from headrace.flow.schema import EdgeSettings, EffectSettings, Handle, NodeSettings
from headrace.script.conditions import Condition
from headrace.script.scope import Scope
from headrace.script.templates import Compiled, Fields, Prompt

if TYPE_CHECKING:
    from headrace.flow.checks import Check
    from headrace.flow.graph import Flow, Graph

S = TypeVar("S", bound=NodeSettings, covariant=True)


@dataclass(frozen=True)
class Edge:
    settings: EdgeSettings
    target: "AnyNode | None"
    """None for `__end__`."""
    location: Location


@dataclass
class Routes:
    """The edges from one output, by kind."""

    edges: list[Edge] = field(default_factory=list)
    forward: list["AnyNode"] = field(default_factory=list)
    logical: list[tuple[Condition, Edge]] = field(default_factory=list)
    prompted: list[tuple[Prompt, Edge]] = field(default_factory=list)
    otherwise: Edge | None = None
    chooses: bool = False
    """Whether one way is picked, as opposed to all edges firing."""
    has_examples: bool = False

    def add(self, edge: Edge) -> None:
        self.edges.append(edge)
        condition, prompt = edge.settings.condition, edge.settings.prompt
        self.chooses = bool(condition or prompt)
        if isinstance(condition, Condition):
            self.logical.append((condition, edge))
        elif condition:
            self.otherwise = edge
        elif prompt:
            self.prompted.append((prompt, edge))
            self.has_examples |= bool(edge.settings.examples)
        elif edge.target:
            self.forward.append(edge.target)


class Node(Generic[S]):
    """Subclass `Node[YourSettings]` and write `run`. The class's docstring is its help."""

    # The engine depends on this class, so `step`, `engine` and `call` are untyped here.
    # A subclass annotates them as `Step`, `Engine` and `EffectCall`. Only `warm_up` may get any `Backend`.

    type_name: ClassVar[str]
    settings_model: ClassVar[type[NodeSettings]] = NodeSettings
    category: ClassVar[str] = "Logic"
    output_fields: ClassVar[tuple[str, ...] | None] = None
    """The fields of its output, if they are always the same."""
    handles: ClassVar[tuple[Handle, ...]] = ()
    """What can be attached to it."""
    attaches_as: ClassVar[Handle | None] = None
    also_attaches_as: ClassVar[Handle | None] = None
    takes_input: ClassVar[bool] = True
    is_trigger: ClassVar[bool] = False
    emits_request: ClassVar[bool] = False
    """The node's output is an HTTP request, whose `body` is the caller's real input."""
    gathers: ClassVar[bool] = False
    """Runs once, on `{source name: output}`, when nothing else in the run can still reach it."""
    pauses: ClassVar[bool] = False
    """The node lets time pass, so a loop through it is not a runaway."""
    supplies_prompt: ClassVar[bool] = False
    """Emits `sysPrompt`, `envPrompt` and `state`, so that a model after it needs no prompt."""
    is_in_messages = False
    """The node's output is added to the conversation, so prompts need not repeat it."""
    ports: tuple[str, ...] = ("main",)
    """Its outputs, besides `error`."""
    passes_input_on: ClassVar[bool] = False
    """The output on `main` is the node's input, unchanged."""
    calls_model: ClassVar[bool] = False
    """A model decides what it emits."""
    converses: ClassVar[bool] = False
    """It reads or adds to the session's messages."""
    keeps_history: ClassVar[bool] = False
    """A memory node that holds an agent's turns, as opposed to facts."""
    takes_history: ClassVar[bool] = False
    is_in_palette: ClassVar[bool] = True
    needs_singleton = True
    """On a cluster, one process must run it: it keeps state between runs, or starts runs by itself."""

    def __init_subclass__(cls) -> None:
        for base in cls.__dict__.get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type):
                    cls.settings_model = argument

    def __init__(self, settings: S, flow: "Flow", location: Location) -> None:
        self.settings = settings
        self.flow = flow
        self.location = location
        self.name = settings.name
        self.id = f"{flow.id}/{settings.name}"
        self.identity = f"{flow.real_id if self.shares_state_with_drafts else flow.id}/{settings.name}"
        """What the node's state is stored under.

        A rename does not change it. Read it only once the node is live.
        """
        self.waits_for_user = settings.human_in_the_loop
        self.into = settings.into if isinstance(settings, EffectSettings) else None
        self.routes: dict[str, Routes] = {}
        self.attached: dict[Handle, list[AnyNode]] = {}
        self.attached_to: list[AnyNode] = []
        self.sources: list[AnyNode] = []

    def run(self, step: Any) -> Any:
        """Return the output, or an `Emit`. Make it `async` only if it waits: a plain method costs no task."""
        return step.input

    @property
    def acts(self) -> bool:
        """Whether the node's effect may change something outside Headrace."""
        return isinstance(self.settings, EffectSettings) and not self.calls_model

    @property
    def shares_state_with_drafts(self) -> bool:
        """Whether test runs share this node's state. They act for real, so their actions must count too."""
        return self.acts

    @property
    def forwards_input(self) -> bool:
        """Whether the node's action sends its input, although no setting says so."""
        return False

    @property
    def sends_messages(self) -> bool:
        """It says what its model answers to the user."""
        return False

    @property
    def added_fields(self) -> Fields | None:
        """The templates of the fields that it lays over its input, if that is all that it does to it."""
        return None

    @property
    def broker_name(self) -> str | None:
        """The MQTT broker that it needs."""
        return None

    @property
    def written_arguments(self) -> Any:
        """The templates of its effect's `arguments`, in the same shape. A guard finds its value among them."""
        return None

    def has_target_of(self, call: Any) -> bool:
        """Whether an effect goes where this node's own action goes, so that its guards apply to that too."""
        return False

    def leaves_a_number_to_a_model(self, check: "Check") -> bool:
        """Whether a model fills in a numeric argument of its action."""
        return False

    @property
    def colocated(self) -> Iterable["AnyNode"]:
        """Other nodes that use its state, and so need the singleton too."""
        return ()

    def history_id(self, scope: Scope, default: str | None) -> str:
        """For a memory node: which history a run uses. A cluster keeps the runs of one history together."""
        raise NotImplementedError

    @property
    def written(self) -> str:
        """Its settings as they stand in the file, without its own name."""
        return self.written_without(self.name)

    def written_without(self, name: str) -> str:
        """The same, also without the mentions that its templates make of the node with this name."""
        settings = self.flow.document.data[self.location[0]][self.location[1]]
        rest = {field: settings[field] for field in sorted(settings) if field not in ("name", "displayName")}
        return re.sub(rf"(?<![\w./\"]){re.escape(name)}(?=[.\['}}])", "", to_text(rest))

    def fingerprints(self) -> list[object]:
        """Values that identify this node after a rename, the most reliable first."""
        return [(self.flow.identity, self.written)]

    @classmethod
    def respell(cls, written: dict[str, Any]) -> dict[str, Any]:
        """Turn another accepted spelling of the node into the usual one. It may change the `type`."""
        return written

    def link(self, graph: "Graph") -> None:
        """Resolve the node's references to other nodes, once all flows are read."""

    def check(self, check: "Check") -> None:
        """Report what is wrong beyond its own settings. This must run nothing."""

    async def warm_up(self, engine: Any) -> None:
        """Load what its first run would otherwise wait for. A server does not take requests until this returns."""

    async def until_live(self, engine: Any) -> None:
        """Wait a moment for what `start` began, such as a subscription. A deploy returns after this."""

    def start(self, engine: Any) -> None:
        """Called when the node goes live. Subscribe, or set timers."""

    def stop(self, engine: Any) -> None:
        """Undo `start`. On a deploy, the node's new version starts before anything else runs."""

    def error(self, message: str, field: str = "") -> None:
        self.flow.report("error", self, message, field)

    def warn(self, message: str, field: str = "") -> None:
        self.flow.report("warning", self, message, field)

    def connect(self, edge: Edge) -> None:
        self.routes.setdefault(edge.settings.port, Routes()).add(edge)
        if edge.target:
            edge.target.sources.append(self)

    @property
    def targets(self) -> list["AnyNode"]:
        return [edge.target for routes in self.routes.values() for edge in routes.edges if edge.target]

    def __repr__(self) -> str:
        return f"<{self.type_name} {self.id}>"


AnyNode = Node[NodeSettings]


def compiled_fields(settings: Any, at: Location = ()) -> Iterator[tuple[Location, Compiled]]:
    """Every template and condition in a settings model."""
    if isinstance(settings, Compiled):
        yield at, settings
    elif isinstance(settings, BaseModel):
        for name, declared in type(settings).model_fields.items():
            yield from compiled_fields(getattr(settings, name), (*at, declared.alias or name))
    elif isinstance(settings, dict | list):
        for key, value in settings.items() if isinstance(settings, dict) else enumerate(settings):
            yield from compiled_fields(value, (*at, key))
