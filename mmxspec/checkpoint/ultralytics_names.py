"""The names that Ultralytics' YOLO11 checkpoints give to the tensors of our YOLO11."""

import re

_LAYER_INDICES = {
    "backbone.stem": 0,
    "backbone.stage2.0": 1,
    "backbone.stage2.1": 2,
    "backbone.stage3.0": 3,
    "backbone.stage3.1": 4,
    "backbone.stage4.0": 5,
    "backbone.stage4.1": 6,
    "backbone.stage5.0": 7,
    "backbone.stage5.1": 8,
    "backbone.stage5.2": 9,
    "backbone.stage5.3": 10,
    "neck.top_down4": 13,
    "neck.top_down3": 16,
    "neck.downsample3": 17,
    "neck.bottom_up4": 19,
    "neck.downsample4": 20,
    "neck.bottom_up5": 22,
    "bbox_head.head_module": 23,
}
# Applied in this order to the name inside a layer.
_SUBSTITUTIONS = (
    (r"\.blocks\.(\d+)\.merge\.", r".blocks.\1.cv3."),  # C3k, inside a C3k2
    (r"\.blocks\.", ".m."),
    (r"\.(enter|body\.0|conv1)\.", ".cv1."),
    (r"\.(merge|bypass|body\.1|conv2)\.", ".cv2."),
    (r"\.qkv\.", ".attn.qkv."),
    (r"\.project\.", ".attn.proj."),
    (r"\.position\.", ".attn.pe."),
    (r"\.feed_forward\.", ".ffn."),
    (r"\.reg_preds\.", ".cv2."),
    (r"\.cls_preds\.(\d)\.0\.", r".cv3.\1.0.0."),
    (r"\.cls_preds\.(\d)\.1\.", r".cv3.\1.0.1."),
    (r"\.cls_preds\.(\d)\.2\.", r".cv3.\1.1.0."),
    (r"\.cls_preds\.(\d)\.3\.", r".cv3.\1.1.1."),
    (r"\.cls_preds\.(\d)\.4\.", r".cv3.\1.2."),
)


def to_ultralytics_name(name: str) -> str | None:
    """Translate a `state_dict` key of a single-stream model. Return None if plain YOLO11 has no such layer."""
    for layer, index in _LAYER_INDICES.items():
        if name.startswith(f"{layer}."):
            suffix = name.removeprefix(layer)
            for pattern, replacement in _SUBSTITUTIONS:
                suffix = re.sub(pattern, replacement, suffix)
            return f"model.{index}{suffix}"
    return None
