"""The Model Context Protocol. The SDK is slow to import, so only `connection` imports it."""
