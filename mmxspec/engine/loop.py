from collections.abc import Callable
from itertools import count
from typing import Any

from mmengine.registry import LOOPS
from mmengine.runner import EpochBasedTrainLoop
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmxspec.datasets.batching import PairSampler
from mmxspec.engine.cuda_graph import find_graph_unsafe_class
from mmxspec.engine.logging import log_message
from mmxspec.engine.optim import YOLO11OptimWrapper
from mmxspec.engine.prefetch import MultiEpochDataLoader
from mmxspec.engine.scheduler import compute_warmup_progress, interpolate
from mmxspec.engine.train_step import AcceleratedTrainStep, find_cuda_graph_blocker, has_memory_for_cuda_graphs
from mmxspec.models import PairDetector
from mmxspec_core.utils.errors import ConfigError


class _BNMomentumWarmup:
    """Starts new BN statistics as a cumulative mean. Their initial values would skew validation for 150 steps."""

    def __init__(self, model: nn.Module) -> None:
        self._norms = [
            (module, module.momentum, count(int(module.num_batches_tracked) + 1))
            for module in model.modules()
            if isinstance(module, _BatchNorm) and module.momentum and module.num_batches_tracked is not None
        ]

    @property
    def is_finished(self) -> bool:
        return not self._norms

    def step(self) -> None:
        for norm, final_momentum, batch_numbers in self._norms:
            norm.momentum = max(final_momentum, 1 / next(batch_numbers))
        self._norms = [entry for entry in self._norms if entry[0].momentum != entry[1]]


@LOOPS.register_module()
class PairTrainLoop(EpochBasedTrainLoop):
    """MMEngine's loop with prefetching across epochs, `torch.compile`, CUDA graphs, and two warm-ups.

    The warm-ups, of BN momentum and of gradient accumulation, do not depend on `param_scheduler`.

    Args:
        eager_iters: The number of iterations before compilation and CUDA graphs start. They also wait for the end of
            the BN warm-up, since neither can follow a changing momentum.
    """

    def __init__(self, runner: Any, dataloader: Any, eager_iters: int = 35, **kwargs: Any) -> None:
        super().__init__(runner, dataloader, **kwargs)
        self.eager_iters = max(eager_iters, 1)

    def _get_compile_options(self) -> dict[str, Any] | None:
        setting = self.runner.cfg.get("compile")
        if setting is None or setting is False:
            return None
        if not isinstance(self.runner.detector, PairDetector):
            raise ConfigError(f"compile needs a PairDetector, but model.type is {type(self.runner.detector).__name__}")
        return {} if setting is True else dict(setting)

    def _can_use_cuda_graph(self) -> bool:
        if self.runner.device.type != "cuda" or self.runner.cfg.get("cuda_graphs") is False:
            return False
        if blocker := find_cuda_graph_blocker(self.runner):
            log_message(f"No CUDA graphs: {blocker}")
        return blocker is None

    def _can_prefetch(self) -> bool:
        """Not with third-party hooks, which may change the data between epochs."""
        has_safe_hooks = find_graph_unsafe_class(self.runner.hooks) is None
        return has_safe_hooks and type(self.dataloader.sampler) is PairSampler and self.dataloader.persistent_workers

    def run(self) -> nn.Module:
        self._compile_options, self._use_cuda_graph = self._get_compile_options(), self._can_use_cuda_graph()
        if self._use_cuda_graph:
            self.runner.optim_wrapper.set_grads_to_none = False
        if self._can_prefetch():
            self.dataloader: Any = MultiEpochDataLoader(self.dataloader, range(self.epoch, self.max_epochs))
        self.runner.record_run()
        self._bn_warmup = _BNMomentumWarmup(self.runner.model)
        self._first_accelerated_iter = self.iter + self.eager_iters
        self._accelerated_step: Callable[[Any], dict[str, Tensor]] | None = None
        try:
            return super().run()
        finally:
            self._accelerated_step = None  # This frees the memory of the CUDA graphs.

    def _set_batches_per_step(self, batch_index: int) -> None:
        wrapper, epoch_length = self.runner.optim_wrapper, len(self.dataloader)
        if not isinstance(wrapper, YOLO11OptimWrapper):
            return
        if batch_index + 1 == epoch_length:  # An epoch ends on a step, so that a checkpoint loses no gradient.
            wrapper.batches_per_step = 1
        else:
            warmup_epochs = wrapper.accumulation_warmup_epochs
            progress = compute_warmup_progress(self.iter, warmup_epochs, epoch_length, self.max_iters)
            wrapper.batches_per_step = round(interpolate(1, wrapper.accumulative_counts, progress))

    def _start_acceleration(self) -> None:
        if self._use_cuda_graph and not has_memory_for_cuda_graphs():
            log_message("No CUDA graphs: they would not fit in the GPU's memory")
            self._use_cuda_graph = False
        if self._use_cuda_graph or self._compile_options is not None:
            self._accelerated_step = AcceleratedTrainStep(self.runner, self._compile_options, self._use_cuda_graph)

    def run_iter(self, idx: int, data_batch: Any) -> None:
        self._bn_warmup.step()
        self._set_batches_per_step(idx)
        if not self._accelerated_step and self.iter >= self._first_accelerated_iter and self._bn_warmup.is_finished:
            self._start_acceleration()

        self.runner.call_hook("before_train_iter", batch_idx=idx, data_batch=data_batch)
        if self._accelerated_step:
            outputs = self._accelerated_step(data_batch)
        else:
            outputs = self.runner.model.train_step(data_batch, optim_wrapper=self.runner.optim_wrapper)
        self.runner.call_hook("after_train_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs)
        self._iter += 1
