"""Boundaries that the import contract cannot see."""

import re
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src/headrace"


def test_only_the_engine_reaches_through_a_step():
    outside = [path for path in SOURCE.rglob("*.py") if path.parent != SOURCE / "engine"]
    assert len(outside) > 100
    assert [path.name for path in outside if re.search(r"step\.(run|frame)\b", path.read_text("utf-8"))] == []
