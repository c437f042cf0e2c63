# The paper gives the learning rate, weight decay and epochs; the rest is as YOLO11 does it.
# AutoSGD is SGD, unless `short_run` below replaces it. Set type="SGD" to always get SGD.
_sgd = dict(type="AutoSGD", lr=0.01, momentum=0.937, nesterov=True, weight_decay=0.001, foreach=True)
optim_wrapper = dict(
    type="YOLO11OptimWrapper",
    constructor="YOLO11OptimConstructor",
    optimizer=_sgd,
    nominal_batch_size=64,  # Gradients are summed over about this many pairs.
    clip_grad=dict(max_norm=10.0),
)
# The paper's shortest run, on FLIR, has about 7,700 steps.
short_run = dict(max_steps=5000, replaces=_sgd, optimizer=dict(type="AdamW", lr=0.002, weight_decay=0.01, fused=True))
del _sgd

# A warm-up of 3 epochs, then a linear decay to 1%.
param_scheduler = dict(type="YOLO11Scheduler")
auto_scale_lr = dict(enable=False, base_batch_size=10)

train_cfg = dict(type="PairTrainLoop", max_epochs=120, val_interval=5)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
