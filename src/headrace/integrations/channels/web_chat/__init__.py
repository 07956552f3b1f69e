"""The parts of the web channel: who a visitor is, what they post, their streams of events, and the page."""
