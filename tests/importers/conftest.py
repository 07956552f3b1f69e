import json

import pytest

from headrace.importers import import_text, writing
from headrace.project.folder import Project


def node(id, type, *outputs, **settings):
    """A Node-RED node. Each output is the ids that it is wired to, with spaces between."""
    return {"id": id, "type": type, "name": id, "wires": [output.split() for output in outputs], **settings}


def told(bundle, kind):
    return "\n".join(f"{item.node}: {item.message}" for item in bundle.report.items if item.kind == kind)


@pytest.fixture
def imported(project):
    """Imports a file's content into the project, as the flow `main`."""

    def write(content):
        bundle = import_text("main.json", json.dumps(content), Project(project.root))
        writing.write(bundle, overwrite=True)
        return bundle

    return write
