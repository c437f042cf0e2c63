"""Upgrading stored files to the current format when they are read. No other code knows an earlier format."""
