import math

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmxspec.capabilities import cuda_graph_safe
from mmxspec.datasets.batching import PairSampler
from mmxspec_core.utils.errors import ConfigError


@HOOKS.register_module()
@cuda_graph_safe
class MosaicCutoffHook(Hook):
    """Turns the mosaic off, through `PairSampler`, for the last epochs: at most a quarter of a short run."""

    def __init__(self, last_epochs: int = 10) -> None:
        self.last_epochs = last_epochs

    def before_train(self, runner: Runner) -> None:
        sampler = runner.train_dataloader.sampler
        if not isinstance(sampler, PairSampler):
            raise ConfigError(
                "turning the mosaic off needs train_dataloader.sampler.type=PairSampler and no batch_sampler; "
                "use those, or set default_hooks.mosaic=None"
            )
        epochs_without_mosaic = min(self.last_epochs, math.ceil(runner.max_epochs / 4))
        sampler.mosaic_epochs = runner.max_epochs - epochs_without_mosaic
