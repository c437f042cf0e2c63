"""Errors, resource limits, file I/O and the console."""
