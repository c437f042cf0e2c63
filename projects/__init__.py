"""Comparison detectors, installed as `mmxspec_projects`. Only their own configs import them."""
