"""COCO AP and the log-average miss rate."""
