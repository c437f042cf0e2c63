"""Image decoding, raw thermal conversion and registration."""
