from typing import Any

from headrace.engine.choices import ChoiceSettings
from headrace.engine.step import Step
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings
from headrace.script.templates import Text


class SaySettings(ChoiceSettings, NodeSettings):
    text: Text
    """The message."""


class Say(Node[SaySettings]):
    """Sends the user a message, with no model call."""

    type_name = "say"
    category = "Conversation"
    converses = True
    needs_singleton = False
    output_fields = ("response",)
    is_in_messages = True

    def run(self, step: Step) -> Any:
        text, choices = self.settings.text.render(step), self.settings.render_choices(step)
        step.session.keep()
        step.session.append([{"role": "assistant", "content": text}])
        step.say(text, choices=choices)
        return {"response": text}
