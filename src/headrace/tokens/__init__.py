"""Tokens that a run fetches. They travel through a flow as encrypted stand-ins, and are opened only to be sent."""
