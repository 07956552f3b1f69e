"""What every layer uses: errors, values, limits, and the formats of bodies and messages."""
