_base_ = ["_base_/cft.py", "mmxspec::_base_/datasets/kaist.py"]
