"""A project's own Python: the tools and event handlers in its tools folder."""
