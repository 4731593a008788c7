"""Finding cameras, measuring their streams, and writing a first config."""
