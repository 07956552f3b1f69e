"""Nodes that take turns with a user."""
