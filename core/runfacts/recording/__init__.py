"""Making manifests: for a running step, with a begin and a finish, or from a run description."""
