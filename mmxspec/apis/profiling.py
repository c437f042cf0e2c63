"""The size and cost of a model."""

import statistics
import time
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config, ConfigDict
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.flop_counter import FlopCounterMode

from mmxspec.config.components import is_component_of
from mmxspec.config.errors import wrap_config_errors
from mmxspec.config.resolution import set_num_classes
from mmxspec.deploy import ExportedDetector
from mmxspec.engine.machine import select_device
from mmxspec.models.detectors.pair_detector import TRAINING_ONLY
from mmxspec.models.layers.conv import fuse_conv_and_bn
from mmxspec_core.evaluation.coco import MIN_SCORE
from mmxspec_core.imaging.padding import check_img_size
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.nested import iter_nested_dicts

_WARMUP_PASSES, _MIN_PASSES, _MAX_PASSES = 2, 2, 28
_MAX_SECONDS = 2


def _generate_noise_batch(pair_count: int, size: int) -> dict[str, Any]:
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (pair_count, size, size, 4), np.uint8))
    metainfo = dict(img_shape=(size, size), ori_shape=(size, size), scale_factor=(1.0, 1.0))
    data_samples = [DetDataSample(metainfo=metainfo) for _ in range(pair_count)]
    return dict(inputs=pixels.permute(0, 3, 1, 2), data_samples=data_samples)


def _calibrate_bn(model: BaseModel, size: int) -> None:
    """With initial BN statistics, the activations of an untrained network become denormal, which slows a CPU."""
    for module in model.modules():
        if isinstance(module, _BatchNorm):
            module.momentum = 1
    model.train().extract_feat(model.data_preprocessor(_generate_noise_batch(2, size))["inputs"])


def _measure_latency_ms(model: BaseModel, batch: dict[str, Any]) -> float:
    def time_pass() -> float:
        start = time.perf_counter()
        model.test_step(batch)[0].pred_instances.scores.tolist()  # This synchronizes with a GPU.
        return time.perf_counter() - start

    for _ in range(_WARMUP_PASSES):
        time_pass()
    durations = [time_pass() for _ in range(_MIN_PASSES)]
    while len(durations) < _MAX_PASSES and sum(durations) < _MAX_SECONDS:
        durations.append(time_pass())
    return 1000 * statistics.median(durations)


@torch.no_grad()
def profile(cfg: Config, latency: bool = False) -> dict[str, float]:
    """Return `params` and `gmacs` of the inference model, TARD included and BN fused, for one pair of `img_size`.

    Multiply-adds are counted in convolutions and matrix products, attention's included.

    Args:
        latency: Add `latency_ms`, the median time from a padded pair to its boxes, with untrained weights.
    """
    cfg = deepcopy(cfg)
    with wrap_config_errors(cfg.filename), DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        if is_component_of(cfg.model, "model", ExportedDetector):
            raise ConfigError("an export cannot be profiled; pass its checkpoint", cfg.model.path)
        check_img_size(cfg.get("img_size"))
        set_num_classes(cfg.model, cfg.get("classes") or cfg.get("benchmark_classes"))
        for test_cfg in iter_nested_dicts(cfg.model.get("test_cfg")):
            if "score_thr" in test_cfg:
                test_cfg["score_thr"] = MIN_SCORE
        model = MODELS.build(ConfigDict({key: value for key, value in cfg.model.items() if key not in TRAINING_ONLY}))
    model = revert_sync_batchnorm(model)
    if latency:
        _calibrate_bn(model, min(cfg.img_size, 256))
    model, batch = fuse_conv_and_bn(model).requires_grad_(False), _generate_noise_batch(1, cfg.img_size)
    with FlopCounterMode(display=False) as counter:
        model.test_step(batch)
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    cost = dict(params=parameter_count, gmacs=counter.get_total_flops() / 2e9)
    if latency:
        cost["latency_ms"] = _measure_latency_ms(model.to(select_device(cfg.get("device"))), batch)
    return cost
