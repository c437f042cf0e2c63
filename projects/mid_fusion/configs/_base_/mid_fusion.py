_base_ = "mmxspec::_base_/two_streams.py"

model = dict(backbone=dict(fusion=dict(type="ConcatFusion", reduce=False)), neck=dict(streams=2))
