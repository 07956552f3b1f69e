"""Outbound connections: which addresses they may reach, and the HTTP client that nodes share."""
