"""Image directories and videos as sequences of pairs."""
