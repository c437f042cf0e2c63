custom_imports = dict(imports=["mmxspec"])
runner_type = "PairRunner"
default_scope = "mmyolo"

default_hooks = dict(
    mosaic=dict(type="MosaicCutoffHook", last_epochs=10),
    ema=dict(type="YOLO11EMAHook", decay=0.9999, ramp_steps=2000),
    progress=dict(type="ProgressHook"),
    report=dict(type="ReportHook"),
    logger=dict(type="LoggerHook", interval=50, ignore_last=False),
    non_finite=dict(type="NonFiniteHook", patience=3),
    repeatable=dict(type="RepeatableEpochHook"),
    checkpoint=dict(type="SafeCheckpointHook", interval=1, max_keep_ckpts=2, save_best="coco/bbox_mAP"),
)
visualizer = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])
env_cfg = dict(cudnn_benchmark=True, mp_cfg=dict(opencv_num_threads=0))
randomness = dict(seed=0)
load_from = None
