"""Headrace's own HTTP/1.1 server. It exists for the speed of webhooks: add new routes to the ASGI application."""
