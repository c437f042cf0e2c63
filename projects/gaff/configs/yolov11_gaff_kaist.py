_base_ = ["_base_/gaff.py", "mmxspec::_base_/datasets/kaist.py"]
