"""Search quality and speed. `--data` names the folder with the public collections."""
