"""What counting costs, and how many crossings it finds. See __main__.py."""
