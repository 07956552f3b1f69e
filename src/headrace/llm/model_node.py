"""The base class and settings of the nodes that call a model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from pydantic import Field

from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment, Message, ModelChoice, ReasoningEffort, Reply
from headrace.common.values import to_text
from headrace.config.models import ModelNames, RequestExtras, split_models
from headrace.config.policies import EffectPolicy
from headrace.config.settings import JsonSchema
from headrace.config.value_schemas import SchemaValidator
from headrace.engine.backend import Backend
from headrace.engine.chats import Citation
from headrace.engine.incoming import attachments_in, other_attachments
from headrace.engine.step import Step
from headrace.flow.checks import Check
from headrace.flow.node import AnyNode, Node
from headrace.flow.schema import EffectSettings
from headrace.llm.agent_loop import AgentLoop, models
from headrace.llm.input_limits import MessageLimit, check_prompt_length, restore_question
from headrace.llm.models import Models
from headrace.script.templates import Prompt
from headrace.security.secrets import is_sensitive


class ModelSettings(RequestExtras, MessageLimit, EffectSettings):
    model: ModelNames | None = Field(default=None, json_schema_extra={"format": "model"})
    """`provider:model`, or a list to try in order. Defaults to the project's."""
    prompt: Prompt | None = None
    """The user's message."""
    system_prompt: Prompt | None = None
    """Who the model is, and how it should behave."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """0 is the most predictable. The default is 0.7, except for models that refuse one."""
    max_tokens: int | None = Field(default=None, ge=1)
    """Cut the reply here, and say so in `stop_reason`. Without it, a reply that is cut off fails the node."""
    reasoning_effort: ReasoningEffort | None = None
    """How much a reasoning model thinks before it answers. Defaults to the model's own choice."""
    output_schema: JsonSchema | None = None
    """A JSON Schema. The reply must match it, and comes parsed as `data`."""
    send_ai_message: bool = True
    """Turn this off to keep the reply from the user. Later nodes still see it."""
    send_attachments: bool = True
    """Turn this off to keep the caller's files from the model."""


S = TypeVar("S", bound=ModelSettings, covariant=True)


class ModelNode(Node[S]):
    provider: ClassVar[str | None] = None
    """The provider that is assumed when this node's model name has no prefix."""
    takes_once_key: ClassVar[bool] = False
    calls_model = True
    needs_singleton = False

    @cached_property
    def attached_model(self) -> "ModelNode[ModelSettings] | None":
        """The model node that is attached to this node or to its memory."""
        hosts: list[AnyNode] = [self, *self.attached.get("memory", ())]
        found = (model for host in hosts for model in host.attached.get("model", ()))
        return next((model for model in found if isinstance(model, ModelNode)), None)

    @cached_property
    def choice(self) -> ModelChoice:
        """The model and its parameters. The settings of an attached model override this node's own."""
        own = self.own_choice()
        if self.attached_model is None:
            return own
        attached = {
            name: value for name, value in vars(self.attached_model.choice).items() if value is not None
        }
        return ModelChoice(**vars(own) | attached)

    def own_choice(self) -> ModelChoice:
        settings, model = self.settings, self.settings.model
        if model and self.provider:
            prefix = f"{self.provider}:"
            model = ", ".join(prefix + name.removeprefix(prefix) for name in split_models(model))
        return ModelChoice(
            model,
            settings.temperature,
            settings.max_tokens,
            reasoning_effort=settings.reasoning_effort,
            extra_headers=settings.extra_headers or None,
            extra_body=settings.extra_body or None,
        )

    @cached_property
    def shape(self) -> SchemaValidator | None:
        return SchemaValidator(self.settings.output_schema) if self.settings.output_schema else None

    def check(self, check: Check) -> None:
        check_model(check, self, self.choice.model)
        for name, value in self.settings.extra_headers.items():
            if is_sensitive(name):
                check.secret(self, f"extraHeaders.{name}", value)
        if self.settings.once_key and not self.takes_once_key:
            self.error(
                "onceKey does not work on a model node. Put it on the tool that must run once.", "onceKey"
            )
        is_only_a_model = self.attaches_as == "model" and self.attached_to and not self.sources
        if not self.settings.prompt and not is_only_a_model and not self.needs_no_prompt(check):
            self.error('"prompt" is required.')

    async def warm_up(self, engine: Backend) -> None:
        await engine.service(models).prepare(self.choice.model)

    def needs_no_prompt(self, check: Check) -> bool:
        return any(node.supplies_prompt for node in check.graph.upstream(self))

    def agent_loop(self, step: Step) -> AgentLoop:
        """Create an agent loop that starts with the node's prompt, or else with the state snapshot in its input."""
        settings = self.settings
        system_prompt = settings.system_prompt or (
            self.attached_model and self.attached_model.settings.system_prompt
        )
        snapshot = step.input if isinstance(step.input, dict) and not settings.prompt else {}
        instructions = system_prompt.render(step) if system_prompt else to_text(snapshot.get("sysPrompt", ""))
        prompt = settings.prompt.render(step) if settings.prompt else _describe_snapshot(snapshot)
        message: Message = {"role": "user", "content": prompt}
        if settings.send_attachments and (attachments := _attachments_for(step)):
            message["attachments"] = attachments
        restore_question(step)
        check_prompt_length(step, instructions, message)
        return self.apply_settings(AgentLoop(step, self.choice, instructions, messages=[message]))

    def apply_settings(self, agent_loop: AgentLoop) -> AgentLoop:
        agent_loop.shape, agent_loop.policy = self.shape, self.policy
        agent_loop.sends_attachments = self.settings.send_attachments
        agent_loop.streams = self.speaks(agent_loop.step) and not self.shape
        return agent_loop

    @cached_property
    def policy(self) -> EffectPolicy:
        return EffectPolicy.model_construct(timeout=self.settings.timeout, retry=self.settings.retry)

    @property
    def sends_messages(self) -> bool:
        return self.settings.send_ai_message

    def speaks(self, step: Step) -> bool:
        return self.sends_messages and not step.is_in_branch

    def output(self, agent_loop: AgentLoop, reply: Reply) -> dict[str, Any]:
        response = reply["message"]["content"]
        output = {
            "response": response,
            "model": reply["model"],
            "usage": agent_loop.usage,
            "stop_reason": reply["stop_reason"],
        }
        return (
            output | {"data": agent_loop.data}
            if self.shape or self.choice.response_format != "text"
            else output
        )

    def answer(self, step: Step, reply: Reply, citations: Sequence[Citation] = ()) -> None:
        """Make the reply the run's response, unless a later node sends a message."""
        if self.speaks(step):
            step.say(reply["message"]["content"], provisional=True, citations=citations)
            step.session.append([{"role": "assistant", "content": reply["message"]["content"]}])


def check_model(check: Check, node: AnyNode, model: str | None) -> None:
    known = Models(check.settings, check.secrets)
    try:
        expanded = known.expand(model)
    except HeadraceError as error:  # The variable may be set where the project is served.
        node.warn(error.message, "model")
    else:
        check.attempt(node, "model", lambda: known.check(expanded))


def _attachments_for(step: Step) -> list[Attachment]:
    """The caller's files. In a batch or a tool, only the files in the step's own input."""
    body = step.input if step.is_in_branch else step.origin.trigger.body(step.origin.input)
    if others := other_attachments(body):
        note = 'Some items under "attachments" are neither files nor links, and were not sent.'
        step.note = {"leftOutAttachments": len(others), "note": note}
    return attachments_in(body)


def _describe_snapshot(snapshot: dict[str, Any]) -> str:
    if "state" not in snapshot:
        raise HeadraceError(
            "missing_value", 'There is no "prompt", and the input has no "state" to use instead.'
        )
    return f"{to_text(snapshot.get('envPrompt', ''))}\n\nCurrent state:\n{to_text(snapshot['state'])}".strip()
