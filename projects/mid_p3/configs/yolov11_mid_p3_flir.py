_base_ = ["_base_/mid_p3.py", "mmxspec::_base_/datasets/flir.py"]
