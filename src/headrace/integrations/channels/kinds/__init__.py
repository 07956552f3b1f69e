"""Each module is one kind of channel, and is named after its `kind`."""
