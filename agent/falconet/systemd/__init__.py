"""Life under systemd: its notify and journal sockets, its credentials, and the unit's files."""
