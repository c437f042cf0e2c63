_base_ = ["_base_/cssa.py", "mmxspec::_base_/datasets/llvip.py"]
