_base_ = ["mmxspec::_base_/schedules/stock.py", "mmxspec::_base_/runtime.py"]

stock_model = "mmdet::_base_/models/faster-rcnn_r50_fpn.py"
_ignoring = dict(assigner=dict(ignore_iof_thr=0.5))
model = dict(
    backbone=dict(fusion=dict(type="SumFusion")),
    train_cfg=dict(rpn=_ignoring, rcnn=_ignoring),
    test_cfg=dict(rcnn=dict(score_thr=0.001)),  # as for the other detectors
)
del _ignoring
