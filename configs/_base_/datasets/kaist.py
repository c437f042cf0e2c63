_base_ = "pairs.py"

data_root = "data/kaist"
# These size the head until a run has read its data.
benchmark_classes = ["person"]
