_base_ = ["_base_/mid_fusion.py", "mmxspec::_base_/datasets/flir.py"]
