"""Model providers. Only `catalog` and `local` are cheap to import."""
