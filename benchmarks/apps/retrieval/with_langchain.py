from pathlib import Path

from fastembed import TextEmbedding
from langchain_community.document_loaders import DirectoryLoader, TextLoader
from langchain_community.vectorstores import FAISS
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_text_splitters import RecursiveCharacterTextSplitter
from measuring import (
    DOCUMENTS,
    LIMIT,
    MODEL,
    QUESTIONS,
    USES_MODEL,
    cpu,
    instant_vector,
    register_with_fastembed,
    report,
)


class FastEmbedEmbeddings(Embeddings):
    """LangChain's own class of this name refuses FastEmbed 0.10. Batches of 32 are faster than its 256."""

    def __init__(self):
        self._model = TextEmbedding(MODEL, threads=1)

    def embed_documents(self, texts):
        return [vector.tolist() for vector in self._model.embed(texts, batch_size=32)]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


class InstantEmbeddings(Embeddings):
    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return instant_vector(text).tolist()


register_with_fastembed()
embeddings = FastEmbedEmbeddings() if USES_MODEL else InstantEmbeddings()
with cpu("indexing"):
    documents = DirectoryLoader(str(DOCUMENTS), loader_cls=TextLoader).load()
    passages = RecursiveCharacterTextSplitter(chunk_size=1200, chunk_overlap=200).split_documents(documents)
    store = InMemoryVectorStore.from_documents(passages, embeddings)
faiss = FAISS.from_embeddings([(each["text"], each["vector"]) for each in store.store.values()], embeddings)
for name, searched in (("searching", store), ("searching in FAISS", faiss)):
    searched.similarity_search("Warm up.")
    with cpu(name):
        for question in QUESTIONS:
            searched.similarity_search(question, k=5)
found = (store.similarity_search(question, k=LIMIT) for question in QUESTIONS)
report(found=[[Path(passage.metadata["source"]).name for passage in passages] for passages in found])
