"""The agent, and the models and memory that are attached to it."""
