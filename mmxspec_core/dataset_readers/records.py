"""The record that every layout is read into."""

from typing import NamedTuple

from mmxspec_core.formats.boxes import Box
from mmxspec_core.imaging.sizes import has_same_aspect_ratio
from mmxspec_core.utils.errors import InputError

NORMALIZED_SIZE = (1.0, 1.0)
"""The `label_size` of boxes whose coordinates are fractions of the image size."""


class PairRecord(NamedTuple):
    name: str
    visible: str
    infrared: str
    boxes: list[Box]
    label_file: str | None = None
    label_size: tuple[float, float] | None = None  # the width and height that the boxes refer to, if stated
    image_id: int | str | None = None  # the dataset's own, if it has one

    def get_image_id(self, index: int) -> int | str:
        """Return the COCO image id: the dataset's own, or else the pair's `index` in its split, as in KAIST's JSON."""
        return index if self.image_id is None else self.image_id

    def get_pixel_boxes(self, width: int, height: int, warped: bool = False) -> list[Box]:
        """Return the boxes in the pixels of a visible image of this size.

        They may have been drawn on the infrared image at its own resolution, unless that image is `warped`.
        """
        size = self.label_size or (width, height)
        if size == (width, height):
            return self.boxes
        if size != NORMALIZED_SIZE and (warped or not has_same_aspect_ratio(size, (width, height))):
            raise InputError(
                f"labels an image of {size[0]:g} x {size[1]:g}, but {self.visible} is {width} x {height}",
                self.label_file,
            )
        return [box.rescale(width / size[0], height / size[1]) for box in self.boxes]
