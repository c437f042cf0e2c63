_base_ = "pairs.py"

data_root = "data/flir"
# These size the head until a run has read its data.
benchmark_classes = ["person", "car", "bicycle"]
