"""What the box remembers: events, their pictures and clips, and counts."""
