import re

from headrace.engine.step import Step
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings
from headrace.script.templates import Text


class SlugSettings(NodeSettings):
    text: Text
    """What to make a slug of."""
    separator: str = "-"
    """Stands between the words."""


class Slug(Node[SlugSettings]):
    """Turns text into lower-case words that are fit for a URL."""

    type_name = "slug"
    output_fields = ("slug",)

    def run(self, step: Step) -> dict[str, str]:
        words = re.findall(r"\w+", self.settings.text.render(step).lower())
        return {"slug": self.settings.separator.join(words)}
