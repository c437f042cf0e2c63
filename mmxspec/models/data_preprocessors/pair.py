from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.utils import samplelist_boxtype2tensor
from mmdet.utils import OptConfigType
from mmengine.model import BaseDataPreprocessor
from mmengine.model.utils import stack_batch
from mmengine.registry import MODELS
from torch import Tensor

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec_core.imaging.padding import PAD_VALUE
from mmxspec_core.utils.errors import ConfigError

_CHANNELS = {"rgbt": slice(0, 4), "rgb": slice(0, 3), "ir": slice(3, 4)}


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class PairDataPreprocessor(BaseDataPreprocessor):
    """Moves uint8 pairs to the device, then selects the modality's channels and normalizes them.

    By default the values are scaled to 0..1, and the channels stay in the order B, G, R, infrared.

    Args:
        modality: rgbt, rgb or ir.
        mean, std, bgr_to_rgb: As in MMDetection: three values each, for pixels from 0 to 255 after the channel swap.
            The infrared channel uses their averages.
        realign: A module that processes the pairs first, such as `Realign`.
        blank: A module that processes them next, such as `BlankNoise`.

    Shape:
        (batch, 4, height, width) to (batch, out_channels, height, width), with 4, 3 or 1 channels.
    """

    def __init__(
        self,
        modality: str = "rgbt",
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        bgr_to_rgb: bool = False,
        realign: OptConfigType = None,
        blank: OptConfigType = None,
    ) -> None:
        super().__init__(non_blocking=True)
        if modality not in _CHANNELS:
            raise ConfigError(f"modality={modality!r}: expected one of {', '.join(_CHANNELS)}")
        for name, cfg in ("realign", realign), ("blank", blank):
            if cfg and modality != "rgbt":
                raise ConfigError(f"{name} requires modality='rgbt', got {modality!r}")
        self.realign = MODELS.build(realign) if realign else None
        self.blank = MODELS.build(blank) if blank else None
        self.channels = _CHANNELS[modality]
        self.out_channels = self.channels.stop - self.channels.start
        self.has_normalization = bool(mean or std or bgr_to_rgb)
        order = torch.tensor([2, 1, 0, 3] if bgr_to_rgb else [0, 1, 2, 3])
        self.register_buffer("order", order[self.channels] - self.channels.start, persistent=False)
        for name, values in ("mean", mean or [0] * 3), ("std", std or [255] * 3):
            if len(values) != 3:
                raise ConfigError(f"{name}={values}: expected 3 values; the infrared channel uses their average")
            with_infrared = torch.tensor([*values, sum(values) / 3], dtype=torch.float32)
            self.register_buffer(name, with_infrared[self.channels, None, None], persistent=False)

    def _select_channels(self, pairs: Tensor) -> Tensor:
        if self.realign:
            pairs = self.realign(pairs)
        if self.blank:
            pairs = self.blank(pairs)
        return pairs[:, self.channels]

    def scale(self, pairs: Tensor) -> Tensor:
        """Return the modality's channels from 0 to 1, without `mean`, `std` and `bgr_to_rgb`."""
        return self._select_channels(pairs).to(torch.float32, memory_format=torch.channels_last, copy=True).div_(255)

    def normalize(self, images: Tensor) -> Tensor:
        """Apply `bgr_to_rgb`, `mean` and `std` to the modality's channels, which range from 0 to 255."""
        return (images[:, self.order] - self.mean) / self.std

    def prepare(self, pairs: Tensor) -> dict[str, Tensor]:
        """Return the detector's tensor arguments for a (batch, 4, height, width) tensor of values from 0 to 255."""
        if self.has_normalization:
            return {"inputs": self.normalize(self._select_channels(pairs))}
        return {"inputs": self.scale(pairs)}

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        data = self.cast_data(data)
        pairs, samples = data["inputs"], data.get("data_samples")
        if not isinstance(pairs, Tensor):  # MMEngine's default collation
            pairs = stack_batch(list(pairs), pad_size_divisor=32, pad_value=PAD_VALUE)
        if isinstance(samples, list):  # MMDetection's heads require tensor boxes and these keys.
            samplelist_boxtype2tensor(samples)
            shape = tuple(pairs.shape[2:])
            for sample in samples:
                sample.set_metainfo({"batch_input_shape": shape, "pad_shape": shape})
        return {**self.prepare(pairs), "data_samples": samples}
