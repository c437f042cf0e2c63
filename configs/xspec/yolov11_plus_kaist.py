_base_ = [
    "../_base_/models/plus.py",
    "../_base_/datasets/kaist.py",
    "../_base_/schedules/plus.py",
    "../_base_/runtime.py",
]

model = dict(bbox_head=dict(head_module=dict(num_classes=len(_base_.benchmark_classes))))
_base_.train_dataloader.dataset.pipeline.insert(3, _base_.pop("camera_faults"))
