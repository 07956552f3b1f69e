"""Everything that the editor and the command line do. Each module with a `router` adds its routes."""
