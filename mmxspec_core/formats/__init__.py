"""Parsers for label, list and result files. They do not depend on directory layouts, images or models."""
