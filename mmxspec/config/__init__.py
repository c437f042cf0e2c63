"""Loading, validating and resolving configs."""
