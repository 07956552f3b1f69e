"""Collections of documents: reading, splitting, embedding, indexing and searching them."""
