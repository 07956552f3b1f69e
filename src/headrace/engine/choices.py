"""The `choices` setting of the nodes that speak."""

from pydantic import Field

from headrace.common.errors import HeadraceError
from headrace.common.values import to_text
from headrace.config.settings import Settings
from headrace.script.scope import Scope
from headrace.script.templates import Template

_MOST_CHOICES = 100


class ChoiceSettings(Settings):
    choices: Template | None = Field(default=None, json_schema_extra={"items": {}})
    """A list of answers to pick from: buttons where the channel has them, else a numbered list."""

    def render_choices(self, scope: Scope) -> list[str]:
        given = self.choices.render(scope) if self.choices else []
        if not isinstance(given, list) or any(isinstance(each, dict | list) for each in given):
            raise HeadraceError("bad_value", f'"choices" must be a list of texts, not {to_text(given):.60}.')
        if len(given) > _MOST_CHOICES:
            raise HeadraceError(
                "bad_value", f"There are {len(given)} choices, and the limit is {_MOST_CHOICES}."
            )
        labels = (" ".join(to_text(each).split()) for each in given if each is not None)
        return [*dict.fromkeys(filter(None, labels))]
