"""A project's folder: where its files are, which node types it can use, and which version goes live."""
