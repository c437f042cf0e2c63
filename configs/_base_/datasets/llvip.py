_base_ = "pairs.py"

data_root = "data/llvip"
classes = ["person"]
