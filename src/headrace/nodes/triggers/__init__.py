"""Nodes that start runs, and the reply to a webhook."""
