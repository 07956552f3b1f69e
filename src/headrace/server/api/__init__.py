"""The API that the editor and the command line use. Each module's `router` is found and added automatically."""
