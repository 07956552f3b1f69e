"""The Model Context Protocol, both ways. The SDK is slow to import, so only `connection` and `serving` do."""
