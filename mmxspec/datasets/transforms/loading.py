"""Loading a pair and its boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from mmxspec.capabilities import checkpoint_safe
from mmxspec.datasets.cache import PairCache, Shape
from mmxspec.datasets.transforms.boxes import Sample, clip_boxes, has_area, keep_boxes
from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.inference.preprocessing import resize_longer_side


@TRANSFORMS.register_module()
@checkpoint_safe
class LoadPair(BaseTransform):
    """Loads a pair as one (height, width, 4) uint8 `img` whose longer side is `img_size`, with its boxes.

    The sample has a dataset's `record`, a `pair` that `reader` has already read, or both. With `lazy` in the sample,
    `img` may be a read-only view of the cache.

    Args:
        img_size: The longer side of the output, in pixels.
        cache_gib: The maximum size of the cache of decoded pairs, which is also limited to a quarter of free memory.
        thermal_range, homography: As for `PairReader`.
    """

    def __init__(
        self,
        img_size: int,
        cache_gib: float = 0,
        thermal_range: str | Sequence[float] = "auto",
        homography: dict[str, Any] | None = None,
    ) -> None:
        self.reader = PairReader(thermal_range, homography)
        self.img_size = img_size
        self.cache_gib = cache_gib
        self.reserve_cache(0)

    def reserve_cache(self, pair_count: int) -> None:
        """Allocate the cache. The dataset calls this once it knows its length, before the workers start."""
        self._cache = PairCache(self.img_size, pair_count, self.cache_gib)

    def load_image(self, sample: Sample) -> tuple[np.ndarray, Shape]:
        """Return the resized pair, which is cached if there is room, and its height and width on disk."""
        index, pair = sample.get("sample_idx", 0), sample.pop("pair", None)
        if cached := self._cache.get(index):
            pair, original_shape = cached
            return pair if sample.get("lazy") else pair.copy(), original_shape
        if pair is None:
            pair = self.reader(sample["record"].visible, sample["record"].infrared)
        height, width = pair.shape[:2]
        pair = resize_longer_side(pair, self.img_size)
        self._cache.put(index, pair, (height, width))
        return pair, (height, width)

    def transform(self, results: Sample) -> Sample:
        pair, (height, width) = self.load_image(results)
        scale_factor = pair.shape[1] / width, pair.shape[0] / height
        record = results.get("record")
        annotations = record.get_pixel_boxes(width, height, warped=bool(self.reader.homography)) if record else []
        boxes = clip_boxes(np.array([box.corners for box in annotations]).reshape(-1, 4), width, height)
        results.update(
            img=pair,
            img_shape=pair.shape[:2],
            ori_shape=(height, width),
            scale_factor=scale_factor,
            gt_bboxes=boxes * np.array(scale_factor * 2, np.float32),
            gt_bboxes_labels=np.array(results.get("labels", []), np.int64),
            gt_ignore_flags=np.array([box.ignored for box in annotations], bool),
        )
        keep_boxes(results, has_area(boxes))
        return results
