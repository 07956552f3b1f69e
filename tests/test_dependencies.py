"""scripts/pin writes the versions that the tests run on. These fail when it has to be run again."""

import tomllib
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOR_USERS = [*PROJECT["dependencies"], *chain(*(EXTRAS[name] for name in EXTRAS if name != "dev"))]


def versions(file):
    lines = (ROOT / file).read_text("utf-8").splitlines()
    pins = (line.partition(" ;")[0].split("==") for line in lines if not line.startswith("#"))
    return {name: Version(version) for name, version in pins}


@pytest.mark.parametrize("file", ["constraints.txt", "constraints-lowest.txt"])
def test_every_dependency_is_pinned_within_its_range(file):
    pinned = versions(file)
    for each in map(Requirement, FOR_USERS + EXTRAS["dev"]):
        assert each.name in pinned and pinned[each.name] in each.specifier, f"{each}: run scripts/pin."


def test_every_lower_bound_is_the_version_that_is_tested():
    """A bound is untested if another package needs a later version. Raise it to that version."""
    tested = versions("constraints-lowest.txt")
    bounds = {
        each.name: [Version(limit.version) for limit in each.specifier if limit.operator == ">="]
        for each in map(Requirement, FOR_USERS)
    }
    assert bounds == {name: [tested[name]] for name in bounds}
