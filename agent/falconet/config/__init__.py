"""The config file: its keys, and reading it with every fault traced to a line."""
