"""The mosaic augmentation."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from mmxspec.capabilities import checkpoint_safe
from mmxspec.datasets.transforms.boxes import BOX_KEYS, Sample, clip_boxes, has_area, keep_boxes
from mmxspec.datasets.transforms.canvas import Canvas, Tile, render_image


@TRANSFORMS.register_module()
@checkpoint_safe
class PairMosaic(BaseTransform):
    """Arranges this pair and three random ones around a random point, in an `img` of (2 * img_size, 2 * img_size, 4).

    The other pairs pass through the same preceding transforms. It does nothing in the epochs for which
    `MosaicCutoffHook` has disabled it. With `lazy` in the sample, `img` is an unrendered `Canvas`.

    Args:
        img_size: The longer side of a loaded pair.
        prob: The probability of making a mosaic.
    """

    def __init__(self, img_size: int, prob: float = 1.0) -> None:
        self.img_size = img_size
        self.prob = prob

    def transform(self, results: Sample) -> Sample:
        load_another = results.get("load_another")
        if load_another is None or np.random.random() >= self.prob:
            return results
        size = 2 * self.img_size
        canvas = Canvas(size, [])
        center_x, center_y = np.random.randint(size // 4, 3 * size // 4, 2).tolist()
        samples = [results, load_another(), load_another(), load_another()]
        for quadrant, sample in zip(np.random.permutation(4), samples, strict=True):
            image = render_image(sample["img"])
            is_bottom, is_right = divmod(quadrant, 2)
            left = center_x if is_right else center_x - image.shape[1]
            top = center_y if is_bottom else center_y - image.shape[0]
            canvas.tiles.append(Tile(image, left, top))
            sample["gt_bboxes"] = sample["gt_bboxes"] + [left, top, left, top]
        results.update({key: np.concatenate([sample[key] for sample in samples]) for key in BOX_KEYS})
        results.update(
            img=canvas if results.get("lazy") else render_image(canvas),
            img_shape=(size, size),
            gt_bboxes=clip_boxes(results["gt_bboxes"], size, size),
            mosaic_paths=[sample.get("img_path") for sample in samples],
        )
        keep_boxes(results, has_area(results["gt_bboxes"]))
        return results
