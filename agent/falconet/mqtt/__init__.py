"""Talking to the broker, and being one when there is none."""
