import numpy as np
import pytest

from headrace.common.errors import HeadraceError
from headrace.knowledge.embeddings import Embedders


async def embedders(project, providers="{}"):
    project.write("headrace.yaml", f"providers: {providers}")
    return (await project.open()).engine.service(Embedders)


@pytest.mark.slow
async def test_the_default_model_puts_like_meanings_close_together(project):
    embedder = (await embedders(project)).get()
    texts = ["I want my money back", "Please refund my order", "The oven is too hot", "", "\ud800"]
    vectors = await embedder.embed(texts)
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.2
    assert (await embedder.embed(texts[:1]) == vectors[:1]).all()


@pytest.mark.slow
async def test_the_end_of_a_long_text_counts(project):
    start = "The weather was mild all week. " * 40
    texts = [
        start + "Penguins nest on the ice. " * 20,
        start + "Taxes are due in May. " * 20,
        "antarctic birds",
    ]
    birds, taxes, question = await (await embedders(project)).get().embed(texts)
    assert birds @ question > taxes @ question + 0.1


async def test_a_folder_without_a_model_is_named(project):
    project.write("models/empty/README.md", "")
    with pytest.raises(HeadraceError, match=r"models/empty could not be loaded.*onnx/model\.onnx"):
        await (await embedders(project)).get("local:models/empty").embed(["a"])


@pytest.mark.parametrize("kind", ["openai", "openai-compatible", "gemini"])
async def test_a_provider_embeds_any_number_of_texts(project, embeddings, kind, monkeypatch):
    monkeypatch.setenv("HOSTED_KEY", "the-key")
    providers = (
        f'{{hosted: {{kind: {kind}, baseUrl: "{embeddings.site.url}", apiKey: "${{env.HOSTED_KEY}}"}}}}'
    )
    embedder = (await embedders(project, providers)).get("hosted:small")
    vectors = await embedder.embed(["", *["parcel", "package"] * 60], "document")
    assert vectors.shape == (121, 500)
    assert vectors[1] @ vectors[120] == pytest.approx(1)


async def test_a_provider_without_embeddings_says_so(project, monkeypatch, site):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    embedder = (await embedders(project, f'{{anthropic: {{baseUrl: "{site.url}"}}}}')).get("anthropic:any")
    with pytest.raises(HeadraceError, match="has no embedding models"):
        await embedder.embed(["a"])
