"""Nodes that search documents, and add them."""
