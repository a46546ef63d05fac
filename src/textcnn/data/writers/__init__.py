"""The user's rows and the results, to standard output, a file or a folder of shards."""
