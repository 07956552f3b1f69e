"""Real Node-RED showed what is in shown_by_node_red. `scripts/compare-node-red --record` asks it again."""

import json
from pathlib import Path

import pytest

from conformance.node_red import on_headrace
from conformance.node_red.compare import disagreements, mask
from conformance.node_red.trial import Trial
from headrace.importers.node_red import TRANSLATORS

HERE = Path(__file__).parent
FLOWS = sorted((HERE / "flows").glob("*.json"))


@pytest.mark.parametrize("path", FLOWS, ids=lambda path: path.stem)
async def test_headrace_shows_what_node_red_showed(path):
    trial, expected = Trial.of(path), json.loads((HERE / "shown_by_node_red" / path.name).read_text("utf-8"))
    assert expected
    assert not trial.left_out
    assert [*disagreements(expected, await on_headrace.play(trial))] == []


def test_every_node_that_needs_no_broker_or_model_is_in_those_flows():
    played = {node["type"] for path in FLOWS for node in json.loads(path.read_text("utf-8"))}
    assert all(type.startswith(("mqtt", "factory", "actions")) for type in TRANSLATORS.keys() - played)


def test_the_comparison_sets_aside_only_what_varies():
    expected = mask([["a", 1, {"time": 5, "n": 1}]], [["a", 1, {"time": 6, "n": 1}]])
    assert not [*disagreements(expected, [["a", 1, {"time": 7, "n": 1}]])]
    for shown in ([], [["a", 1, {"time": 7, "n": True}]], [["a", 2, {"time": 7, "n": 1}]]):
        assert [*disagreements(expected, shown)]
