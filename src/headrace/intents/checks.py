"""Warns of edges whose examples are confusable."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.config.problems import Problem
from headrace.flow.graph import Graph
from headrace.flow.node import AnyNode, Routes
from headrace.intents.matching import Example, examples_of
from headrace.intents.texts import MODEL, can_embed, normalised, words_of
from headrace.knowledge.embeddings import require_embedding_extra

if TYPE_CHECKING:
    from headrace.knowledge.onnx_model import OnnxModel

Pairs = Iterable[tuple[Example, Example]]
_FILLERS = frozenset({"a", "an", "the", "my", "please"})


def check_wording(graph: Graph) -> None:
    """Add the problems that take no model to find. This runs on every edit."""
    for node, routes in _outputs(graph):
        examples = examples_of(routes)
        if len(examples) > limits.EXAMPLES:
            node.error(f"its edges have {len(examples):,} examples, and the limit is {limits.EXAMPLES:,}.")
        node.flow.problems += _warnings(node, routes, _worded_alike(examples))


def check_meaning(graph: Graph) -> list[Problem]:
    """The further problems that the embedding model finds, if this machine has it. Nothing is downloaded."""
    try:
        require_embedding_extra()
        model = _downloaded_model()
    except HeadraceError as error:
        node, _ = next(_outputs(graph))
        message = f'"{node.name}": only a message that equals an example is matched. {error.message}'
        return [
            Problem(node.flow.file, node.flow.document.line(node.location), message, "warning", node.name)
        ]
    problems: list[Problem] = []
    for node, routes in _outputs(graph):
        examples = examples_of(routes)
        if model and len(examples) <= limits.EXAMPLES:
            worded = [*_worded_alike(examples)]
            reported = _warnings(node, routes, worded)
            found = _warnings(node, routes, [*worded, *_alike_in_meaning(model, examples)])
            problems += [each for each in found if each not in reported]
    return problems


def _outputs(graph: Graph) -> Iterator[tuple[AnyNode, Routes]]:
    return (
        (node, routes)
        for node in graph.nodes.values()
        for routes in node.routes.values()
        if routes.has_examples
    )


def _worded_alike(examples: tuple[Example, ...]) -> Pairs:
    """Examples that have the same words, or of which one adds a single word to a sentence."""
    keys = [words_of(each.text) - _FILLERS or frozenset([normalised(each.text)]) for each in examples]
    first = dict(reversed([*zip(keys, examples, strict=True)]))
    for words, example in zip(keys, examples, strict=True):
        shorter = [words - {word} for word in sorted(words)] if len(words) > 3 else []
        yield from ((example, first[key]) for key in (words, *shorter) if key in first)


def _alike_in_meaning(model: "OnnxModel", examples: tuple[Example, ...]) -> Pairs:
    from headrace.intents.classifier import Classifier
    from headrace.knowledge.embedders import unit_vectors

    if readable := [each for each in examples if can_embed(each.text)]:
        vectors = unit_vectors([model.embed(each.text, "query") for each in readable])
        for one, other in Classifier(vectors, [each.edge for each in readable]).confusions():
            yield readable[one], readable[other]


def _warnings(node: AnyNode, routes: Routes, pairs: Pairs) -> list[Problem]:
    """One warning for each two edges that lead to different nodes."""
    warnings: dict[frozenset[int], Problem] = {}
    for one, other in pairs:
        edge, rival = routes.prompted[one.edge][1], routes.prompted[other.edge][1]
        if edge.target is not rival.target:
            message = (
                f'"{node.name}": the examples for "{edge.settings.target}" and "{rival.settings.target}" are '
                f'confusable: "{one.text}" is like "{other.text}". Reword or move one of them, or join the edges.'
            )
            line = node.flow.document.line((*edge.location, "examples"))
            problem = Problem(node.flow.file, line, message, "warning", node.name, "examples")
            warnings.setdefault(frozenset((one.edge, other.edge)), problem)
    return [*warnings.values()]


def _downloaded_model() -> "OnnxModel | None":
    from headrace.knowledge.onnx_model import OnnxModel, downloaded

    folder = downloaded(MODEL)
    return OnnxModel(str(folder), Path()) if folder else None
