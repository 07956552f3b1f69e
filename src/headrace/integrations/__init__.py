"""Clients for the outside world. Nodes use them, and they know no node type."""
