"""Routing by the `examples` of edges: matching a message with them, and knowing when that is enough."""
