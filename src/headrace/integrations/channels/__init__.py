"""Chat and mail channels: one interface, an inbox and an outbox that all share, and a file for each kind."""
