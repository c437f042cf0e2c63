from typing import Self

from mmdet.utils import OptMultiConfig
from mmengine.model import BaseModule
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmxspec_core.utils.errors import ConfigError


class FreezableBackbone(BaseModule):
    """MMDetection's `frozen_stages` and `norm_eval`. A subclass calls `self.train()` once its layers exist."""

    def __init__(self, frozen_stages: int, norm_eval: bool, init_cfg: OptMultiConfig) -> None:
        super().__init__(init_cfg)
        if frozen_stages not in range(-1, 5):
            raise ConfigError(f"frozen_stages={frozen_stages!r}: expected an integer from -1 (none) to 4 (all)")
        self.frozen_stages = frozen_stages
        self.norm_eval = norm_eval

    def get_frozen_modules(self) -> list[nn.Module]:
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.get_frozen_modules():
            module.eval().requires_grad_(False)
        if self.norm_eval:
            for module in self.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()
        return self
