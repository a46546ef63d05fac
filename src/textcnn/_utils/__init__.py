"""Plumbing that is not particular to classifying text: compilation, threads, files and the terminal."""
