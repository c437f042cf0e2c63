_base_ = ["_base_/icafusion.py", "mmxspec::_base_/datasets/flir.py"]
