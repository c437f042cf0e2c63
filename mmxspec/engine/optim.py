"""YOLO11's optimizer: its parameter groups, gradient accumulation and mixed precision."""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import torch
from mmengine.model import is_model_wrapper
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS
from torch import Tensor, nn
from torch.nn.utils import get_total_norm

from mmxspec.capabilities import cuda_graph_safe
from mmxspec.engine.machine import choose_precision
from mmxspec_core.utils.errors import ConfigError

# SGD under the name that lets `short_run` replace it. A config that says `SGD` always gets SGD.
OPTIMIZERS.register_module("AutoSGD", module=torch.optim.SGD)


@OPTIM_WRAPPERS.register_module()
@cuda_graph_safe
class YOLO11OptimWrapper(OptimWrapper):
    """Mixed precision on CUDA and the CPU, with gradients summed over a number of batches that the loop can change.

    Args:
        precision: auto, amp, fp32, bf16 or fp16.
        accumulation_warmup_epochs: Over these, the number of batches in a step rises from 1 to `accumulative_counts`.
    """

    def __init__(self, precision: str = "auto", accumulation_warmup_epochs: float = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.device = self.optimizer.param_groups[0]["params"][0].device
        self.dtype = choose_precision(precision, self.device)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.accumulation_warmup_epochs = accumulation_warmup_epochs
        self.accumulative_counts: int = self._accumulative_counts
        self.batches_per_step = self.accumulative_counts
        self.pending_batch_count = 0  # batches whose gradients have not been applied yet
        self.consecutive_skip_count = 0  # steps whose gradients were not finite
        self.set_grads_to_none = True  # A CUDA graph needs them zeroed in place instead.

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        autocast = torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)
        with super().optim_context(model), autocast:
            yield

    def scale_loss(self, loss: Tensor) -> Tensor:
        return self.scaler.scale(loss)

    def backward(self, loss: Tensor, **kwargs: Any) -> None:
        super().backward(loss, **kwargs)
        self.pending_batch_count += 1

    def update_from_gradients(self) -> None:
        """`update_params` for a batch whose gradients have been accumulated already."""
        self._inner_count += 1
        self.pending_batch_count += 1
        if self.should_update():
            self.step()
            self.zero_grad()

    def should_update(self) -> bool:
        return self.pending_batch_count >= self.batches_per_step or self._inner_count == self._max_counts

    def should_sync(self) -> bool:
        return self.pending_batch_count + 1 >= self.batches_per_step or self._inner_count + 1 == self._max_counts

    def step(self, **kwargs: Any) -> None:
        self.scaler.unscale_(self.optimizer)
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        norm = self.clip_func(parameters, **self.clip_grad_kwargs) if self.clip_grad_kwargs else None
        if norm is None:
            norm = get_total_norm([parameter.grad for parameter in parameters if parameter.grad is not None])
        grad_norm = float(norm)
        self.message_hub.update_scalar("train/grad_norm", grad_norm)
        # The fp16 scaler expects overflows, and skips those steps itself.
        if math.isfinite(grad_norm) or self.scaler.is_enabled():
            self.scaler.step(self.optimizer, **kwargs)
            self.consecutive_skip_count = 0
        else:
            self.consecutive_skip_count += 1
        self.scaler.update()
        self.pending_batch_count = 0

    def zero_grad(self, **kwargs: Any) -> None:
        super().zero_grad(**{"set_to_none": self.set_grads_to_none, **kwargs})

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "loss_scaler": self.scaler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if scaler_state := state_dict.pop("loss_scaler"):
            self.scaler.load_state_dict(scaler_state)
        super().load_state_dict(state_dict)


def _find_custom_key(custom_keys: Iterable[str], parameter_name: str) -> str | None:
    """Return the key that MMEngine applies: the longest that is a substring of the name, first in the alphabet."""
    return max(sorted(key for key in custom_keys if key in parameter_name), key=len, default=None)


def _check_custom_keys(custom_keys: Iterable[str], parameter_names: Collection[str]) -> None:
    """Reject a mistyped module name. Upstream configs list keys that match nothing, so those pass."""
    module_names = {part for name in parameter_names for part in name.split(".")}
    for key in custom_keys:
        if any(key in name for name in parameter_names):
            continue
        for part in set(key.split(".")) - module_names:
            for match in get_close_matches(part, module_names, n=1, cutoff=0.85):
                raise ConfigError(f"paramwise_cfg.custom_keys: {key} matches no parameter; did you mean {match}?")


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class YOLO11OptimConstructor(DefaultOptimWrapperConstructor):
    """Groups the trainable parameters into weights, norm scales and biases. Only weights decay by default.

    `paramwise_cfg` works as in MMEngine, with `norm_decay_mult`, `bias_decay_mult` and `flat_decay_mult` at 0.
    """

    def _build_default_groups(self, model: nn.Module) -> list[dict[str, Any]]:
        weights, scales, biases = [], [], []
        for name, parameter in model.named_parameters():
            if not parameter.requires_grad:
                continue
            if name.endswith("bias"):
                biases.append(parameter)
            elif parameter.ndim > 1:
                weights.append(parameter)
            else:
                scales.append(parameter)
        return [
            dict(params=weights),
            dict(params=scales, weight_decay=0.0),
            dict(params=biases, weight_decay=0.0, is_bias=True),
        ]

    def _build_paramwise_groups(self, model: nn.Module) -> list[dict[str, Any]]:
        defaults = dict(norm_decay_mult=0.0, bias_decay_mult=0.0, flat_decay_mult=0.0, bypass_duplicate=True)
        custom_keys = self.paramwise_cfg.get("custom_keys", {})
        self.paramwise_cfg: dict[str, Any] = {**defaults, **self.paramwise_cfg}
        single_groups: list[dict[str, Any]] = []
        self.add_params(single_groups, model)
        names = {parameter: name for name, parameter in model.named_parameters()}
        _check_custom_keys(custom_keys, names.values())
        # MMEngine makes a group of each parameter, which would keep the optimizer from batching its updates.
        groups: dict[str, dict[str, Any]] = {}
        for settings in single_groups:
            (parameter,) = settings.pop("params")
            custom_key = _find_custom_key(custom_keys, names[parameter])
            # A custom key makes MMEngine skip the other rules, which would turn on the decay of norms and biases.
            if parameter.ndim <= 1 and custom_key is not None and "decay_mult" not in custom_keys[custom_key]:
                settings["weight_decay"] = 0.0
            settings["is_bias"] = names[parameter].endswith("bias")
            groups.setdefault(repr(sorted(settings.items())), dict(settings, params=[]))["params"].append(parameter)
        return list(groups.values())

    def __call__(self, model: nn.Module) -> OptimWrapper:
        model = model.module if is_model_wrapper(model) else model  # type: ignore[assignment]
        groups = self._build_paramwise_groups(model) if self.paramwise_cfg else self._build_default_groups(model)
        optimizer = OPTIMIZERS.build({**self.optimizer_cfg, "params": groups})
        return OPTIM_WRAPPERS.build(self.optim_wrapper_cfg, default_args=dict(type="OptimWrapper", optimizer=optimizer))
