"""Finds the models in a project that their providers have retired, or will retire.

The dates come with the providers' libraries, which take a second to load. So only `headrace check` asks for them.
A server logs the same notice when it first loads such a model.
"""

from collections.abc import Iterator
from contextlib import suppress

from headrace.common.errors import HeadraceError
from headrace.config.document import Document
from headrace.config.problems import Problem
from headrace.flow.graph import Graph
from headrace.llm.model_node import ModelNode
from headrace.llm.models import Models
from headrace.project.folder import Project
from headrace.project.layout import SETTINGS_FILE


def retired_models(project: Project, graph: Graph) -> Iterator[Problem]:
    models = Models(project.settings, project.secrets)

    def notices(setting: object) -> list[str]:
        with suppress(HeadraceError):  # The usual checks report a name that is wrong.
            return models.retirement_notices(models.expand(setting)) if isinstance(setting, str) else []
        return []

    for notice in notices(project.settings.model):
        line = Document(SETTINGS_FILE, project.settings_text).line(("model",))
        yield Problem(SETTINGS_FILE, line, notice, "warning")
    for node in graph.nodes.values():
        named = node.own_choice() if isinstance(node, ModelNode) else node.settings
        for notice in notices(getattr(named, "model", None)):
            line = node.flow.document.line((*node.location, "model"))
            yield Problem(node.flow.file, line, f'"{node.name}": {notice}', "warning", node.name, "model")
