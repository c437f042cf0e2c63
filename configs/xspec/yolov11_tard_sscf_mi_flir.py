_base_ = [
    "../_base_/models/tard_sscf_mi.py",
    "../_base_/datasets/flir.py",
    "../_base_/schedules/paper.py",
    "../_base_/runtime.py",
]

model = dict(bbox_head=dict(head_module=dict(num_classes=len(_base_.benchmark_classes))))
