"""Guesses about a source: its format, separator, header row and columns. Each is made only if it has no rival."""
