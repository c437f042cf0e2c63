_base_ = ["_base_/faster_rcnn.py", "mmxspec::_base_/datasets/llvip.py"]
