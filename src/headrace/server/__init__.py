"""HTTP: webhooks on plain ASGI for speed, and the API on FastAPI."""
