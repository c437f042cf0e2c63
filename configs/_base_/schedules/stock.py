# For upstream MMDetection detectors, whose losses are means where YOLO's are sums over the batch.
_base_ = "paper.py"

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=0.0004, weight_decay=0.05),
    nominal_batch_size=None,
    precision="fp32",
)
short_run = None
