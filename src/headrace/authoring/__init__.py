"""The editor's back end: drafts, YAML edits that preserve formatting, and test runs."""
