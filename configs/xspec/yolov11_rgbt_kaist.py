_base_ = [
    "../_base_/models/rgbt.py",
    "../_base_/datasets/kaist.py",
    "../_base_/schedules/paper.py",
    "../_base_/runtime.py",
]

model = dict(bbox_head=dict(head_module=dict(num_classes=len(_base_.benchmark_classes))))
