# The baseline: YOLO11 on the four channels of a pair.
model = dict(
    type="PairDetector",
    arch="n",
    data_preprocessor=dict(type="PairDataPreprocessor", modality="rgbt"),
    backbone=dict(type="YOLO11Backbone"),
    neck=dict(type="YOLO11PAFPN"),
    bbox_head=dict(
        type="YOLO11Head",
        head_module=dict(type="YOLO11HeadModule"),
        loss_cls=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True, reduction="none", loss_weight=0.5),
        loss_bbox=dict(
            type="mmyolo.IoULoss",
            iou_mode="ciou",
            bbox_format="xyxy",
            reduction="sum",
            loss_weight=7.5,
            return_iou=False,
        ),
        # YOLO11's weight is for the mean of a box's four sides.
        loss_dfl=dict(type="mmdet.DistributionFocalLoss", reduction="sum", loss_weight=1.5 / 4),
    ),
    train_cfg=dict(assigner=dict(type="YOLO11Assigner", topk=10, alpha=0.5, beta=6.0, min_side=16)),
    test_cfg=dict(score_thr=0.001, nms_pre=5000, nms=dict(type="nms", iou_threshold=0.7), max_per_img=300),
)
