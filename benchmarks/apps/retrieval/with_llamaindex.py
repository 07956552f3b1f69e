from llama_index.core import SimpleDirectoryReader, VectorStoreIndex
from llama_index.core.embeddings import MockEmbedding
from llama_index.core.node_parser import SentenceSplitter
from llama_index.embeddings.fastembed import FastEmbedEmbedding
from measuring import (
    DIMENSIONS,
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


class InstantEmbedding(MockEmbedding):
    def _get_text_embedding(self, text):
        return instant_vector(text).tolist()

    _get_query_embedding = _get_text_embedding


register_with_fastembed()
model = FastEmbedEmbedding(MODEL, threads=1) if USES_MODEL else InstantEmbedding(DIMENSIONS)
splitter = SentenceSplitter(chunk_size=256, chunk_overlap=40)
with cpu("indexing"):
    # By default each file's path would be embedded with its text.
    documents = SimpleDirectoryReader(
        DOCUMENTS, file_metadata=lambda _: {}, filename_as_id=True, exclude_hidden=False
    ).load_data()
    index = VectorStoreIndex.from_documents(documents, embed_model=model, transformations=[splitter])
retriever = index.as_retriever(similarity_top_k=5)
retriever.retrieve("Warm up.")
with cpu("searching"):
    for question in QUESTIONS:
        retriever.retrieve(question)
found = map(index.as_retriever(similarity_top_k=LIMIT).retrieve, QUESTIONS)
report(found=[[passage.node.ref_doc_id.rpartition("/")[2] for passage in passages] for passages in found])
