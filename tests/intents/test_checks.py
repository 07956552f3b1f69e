import pytest

from headrace.common import limits
from headrace.flow.graph import Graph
from headrace.intents.checks import check_meaning
from headrace.project.catalog import CATALOG
from tests.intents.test_routing import CLEAR, DESK


def with_examples(*examples):
    return DESK.replace("When are you open?,", "".join(f"{each}, " for each in examples))


@pytest.mark.parametrize(
    "example", ["I forgot my password", "i FORGOT the password!", "How do I never reset my password"]
)
def test_examples_in_the_same_words_are_confusable(project, example):
    project.flow(with_examples(example))
    [problem] = project.problems()
    assert 'warning: "route": the examples for' in problem and "confusable" in problem and example in problem


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("condition: else", "condition: else, examples: [a]", 'only a promptCondition edge with a "prompt"'),
        ("    prompt: They cannot sign in.\n", "", 'needs a "prompt"'),
        ("I cannot log in", '" "', "examples"),
        ("I cannot log in", "a" * 1001, "1000 characters"),
    ],
)
def test_wrong_examples_are_errors(project, old, new, told):
    project.flow(DESK.replace(old, new))
    assert told in project.problems()[0]


def test_the_number_of_examples_is_limited(project, monkeypatch):
    monkeypatch.setattr(limits, "EXAMPLES", 8)
    project.flow(DESK)
    assert "9 examples, and the limit is 8" in project.problems()[0]


@pytest.mark.slow
async def test_the_command_compares_meanings_but_downloads_nothing(project, site, tmp_path, monkeypatch):
    await project.open(DESK)  # This downloads the model.
    await project.close()
    assert (await project.command("check", "--strict")).code == 0
    project.flow(with_examples("I can't remember my password"))
    assert "I forgot my password" in (await project.command("check")).out

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_ENDPOINT", site.url)
    assert ((await project.command("check", "--strict")).code, site.received) == (0, [])


@pytest.mark.slow
def test_a_damaged_embedding_model_is_only_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.knowledge.onnx_model.downloaded", lambda _: tmp_path)
    [problem] = check_meaning(Graph({"flows/desk.yaml": DESK}, CATALOG))
    assert (
        "only a message that equals an example" in problem.message
        and "could not be loaded" in problem.message
    )


@pytest.mark.slow
async def test_a_scenario_routes_by_examples_with_no_script(project):
    project.flow(DESK)
    steps = f"""
        steps:
          - {{send: "{CLEAR}", expect: {{response: Nine to five., modelCalls: 0}}}}
          - {{send: "Do you sell gift cards?", model: [{{route: none}}], expect: {{response: "Pardon?"}}}}
    """
    project.write("tests/desk.yaml", steps)
    assert (played := await project.command("test")).code == 0, played.out
