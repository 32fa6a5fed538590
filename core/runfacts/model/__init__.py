"""Documents, their canonical form, rules and policies. Nothing here does I/O."""
