import base64
import json
import re
import zlib

import numpy as np
import pytest
from aiohttp import web

SYNONYMS = {"reimbursement": "refund", "parcel": "package"}


def vector(text, model):
    """A bag of words, in which synonyms are one word. Each model has a space and a size of its own."""
    total = np.zeros(768 if model == "large" else 500, np.float32)
    for word in re.findall(r"\w{4,}", text.lower()) or [text]:
        seed = zlib.crc32(f"{model} {SYNONYMS.get(word, word)}".encode())
        total += np.random.default_rng(seed).standard_normal(len(total), np.float32)
    return total


class MockEmbeddings:
    """Answers in OpenAI's and Gemini's formats, and refuses what they refuse."""

    def __init__(self, site):
        self.site, self.texts, self.before_answer = site, [], None
        site.answer = self._answer

    async def _answer(self, request):
        body = json.loads(self.site.received[-1].body)
        if self.before_answer and (refusal := await self.before_answer(body)) is not None:
            return refusal
        if request.path.endswith(":batchEmbedContents"):
            texts = [each["content"]["parts"][0]["text"] for each in body["requests"]]
            if len(texts) > 100:
                return web.json_response({"error": {"message": "at most 100 requests"}}, status=400)
            self.texts += texts
            return web.json_response({"embeddings": [{"values": vector(t, "small").tolist()} for t in texts]})
        if request.path != "/v1/embeddings" or not all(body["input"]) or len(body["input"]) > 2048:
            return web.json_response({"error": {"message": "invalid input"}}, status=400)
        self.texts += body["input"]
        data = [
            {
                "object": "embedding",
                "index": n,
                "embedding": base64.b64encode(vector(text, body["model"])).decode(),
            }
            for n, text in enumerate(body["input"])
        ]
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        return web.json_response({"object": "list", "model": body["model"], "data": data, "usage": usage})


@pytest.fixture
def embeddings(other_site):
    return MockEmbeddings(other_site)


class Library:
    """A project whose collection `help` is embedded by the mock."""

    def __init__(self, project, embeddings):
        self.project, self.embeddings = project, embeddings
        self.folder = project.root / "knowledge/help"
        self.configure()

    def configure(self, more="", **settings):
        self.project.settings(
            f"knowledge: {json.dumps({'help': {'embeddings': 'vectors:small'} | settings})}\n{more}"
        )
        provider = f'vectors: {{kind: openai-compatible, baseUrl: "{self.embeddings.site.url}"}}, '
        file = self.project.root / "headrace.yaml"
        file.write_text(file.read_text().replace("providers: {", "providers: {" + provider))

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    async def open(self, flow=None):
        agent = await self.project.open(flow)
        await self.sync()
        return agent

    async def call(self, method, path, json=None, **query):
        response = await self.project.api(method, f"/knowledge/help/{path}", json, **query)
        assert response.is_success, response.text
        return response.json()

    async def sync(self, **query):
        return await self.call("POST", "sync", **query)

    async def search(self, query, **more):
        return (await self.call("POST", "search", {"query": query, **more}))["passages"]

    async def sources(self, query, **more):
        return [passage["source"] for passage in await self.search(query, **more)]

    async def upload(self, source, text, **more):
        body = {"source": source, "data": base64.b64encode(text.encode()).decode(), **more}
        return await self.project.api("POST", "/knowledge/help/documents", body)


@pytest.fixture
def library(project, embeddings):
    return Library(project, embeddings)
