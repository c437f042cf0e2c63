# The baseline with a backbone for each modality. Set `model.backbone.fusion`, and add a dataset.
_base_ = ["models/rgbt.py", "schedules/paper.py", "runtime.py"]

model = dict(
    backbone=dict(type="TwoStreamBackbone", backbone=dict(type="YOLO11Backbone")),
    bbox_head=dict(head_module=dict(num_classes=1)),  # Training sets the dataset's class count.
)
