"""The `webhook` output: signed HTTP requests from an outbox of its own."""
