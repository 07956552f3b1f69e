"""What the knowledge nodes share with each other, and with the nodes that they are attached to."""
