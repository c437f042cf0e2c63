"""Applying `--max-dets` to the evaluator and the model."""

from mmengine.config import Config

from mmxspec.config.components import is_component_of
from mmxspec.config.loading import OVERRIDES_KEY
from mmxspec.evaluation import PairCocoMetric
from mmxspec_core.evaluation.coco_tables import check_max_dets
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.nested import iter_nested_dicts


def set_max_dets(cfg: Config, max_dets: int) -> list[str]:
    """Set the limit of COCO AP, and raise the model's lower limits unless an option sets them. Return the changes."""
    check_max_dets(max_dets)
    nodes = iter_nested_dicts(cfg.get("test_evaluator"))
    metrics = [node for node in nodes if is_component_of(node, "test_evaluator", PairCocoMetric)]
    if not metrics:
        raise ConfigError(f"max_dets={max_dets} needs PairCocoMetric in test_evaluator")
    for metric in metrics:
        metric["max_dets"] = max_dets
    overridden_keys = {key.rpartition(".")[2] for key in cfg.get(OVERRIDES_KEY, ())}
    messages = []
    for test_cfg in iter_nested_dicts(cfg.model.get("test_cfg")):
        for key in "nms_pre", "max_per_img":
            if key not in overridden_keys and 0 <= test_cfg.get(key, -1) < max_dets:
                messages.append(f"model.test_cfg: {key} was {test_cfg[key]}; using {max_dets}, for --max-dets")
                test_cfg[key] = max_dets
    return messages
