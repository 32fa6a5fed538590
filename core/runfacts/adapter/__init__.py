"""All that an integration may import."""
