"""Arguments in, one use case, exit code out."""
