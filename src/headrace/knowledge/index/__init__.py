"""The search index. All of it can be built again from the documents, so it has no migrations."""

FORMAT = 2
"""Raising this rebuilds every index."""
FILE = "knowledge.db"
"""Apart from the runs' database, so that indexing never delays a commit."""
UNFINISHED_COPY = f"{FILE}.new"
