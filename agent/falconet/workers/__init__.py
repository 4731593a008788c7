"""Worker processes, from the agent's side."""
