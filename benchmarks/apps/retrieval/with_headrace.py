import numpy as np
import uvloop
from measuring import LIMIT, PROJECT, QUESTIONS, USES_MODEL, cpu, instant_vector, report

from headrace import Agent
from headrace.knowledge.service import Knowledge


class InstantEmbedder:
    async def embed(self, texts, purpose="query"):
        return np.array([instant_vector(text) for text in texts])


async def main() -> None:
    async with Agent.open(PROJECT, mode="command") as agent:
        knowledge = agent.engine.service(Knowledge)
        collection = await knowledge.collection("documents")
        if not USES_MODEL:
            collection.embedder = InstantEmbedder()
        await collection.embedder.embed(["Load the model."])
        with cpu("indexing"):
            await knowledge.sync("documents")

        async def search(question: str, limit: int) -> list[str]:
            found = await knowledge.search("documents", question, limit, {})
            return [passage["source"] for passage in found["passages"]]

        await search("Warm up.", 5)
        with cpu("searching"):
            for question in QUESTIONS:
                await search(question, 5)
        report(found=[await search(question, LIMIT) for question in QUESTIONS])


if __name__ == "__main__":
    uvloop.run(main())
