"""What the editor does to flows: drafts, edits that keep the rest of a file as it is, and test runs."""
