"""Nodes that compute or inspect values."""
