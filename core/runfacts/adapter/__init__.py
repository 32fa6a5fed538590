"""All of the core that an integration may import. docs/architecture.md shows how to write one."""
