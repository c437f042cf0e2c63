from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmxspec.datasets.wrappers import list_pair_datasets
from mmxspec.structures import extract_detections
from mmxspec_core.evaluation.coco import MIN_SCORE
from mmxspec_core.inference.detections import Detections
from mmxspec_core.visualization.comparison import draw_comparison
from mmxspec_core.visualization.pairs import save_image


class ComparisonHook(Hook):
    """Draws the paper's Figure 8 for each tested pair.

    Args:
        dataset: The test dataset, which may be wrapped.
        other_model: A second model's title, and a function from the paths of a pair to its detections.
    """

    def __init__(
        self,
        dataset: Any,
        output_directory: Path,
        title: str,
        other_model: tuple[str, Callable[[str, str], Detections]] | None,
    ) -> None:
        self.output_directory = output_directory
        self.title = title
        self.other_model = other_model
        self.relative_paths: dict[str, Path] = {}  # of each output image, by the path of its visible image
        self._readers = {}
        pair_datasets = list_pair_datasets(dataset)
        for dataset_index, pair_dataset in enumerate(pair_datasets):
            # Concatenated datasets may repeat a name, so each gets a subdirectory.
            subdirectory = str(dataset_index) if len(pair_datasets) > 1 else ""
            for index in range(len(pair_dataset)):
                record = pair_dataset.get_data_info(index)["record"]
                self.relative_paths[record.visible] = Path(subdirectory, f"{record.name}.jpg")
                self._readers[record.visible] = pair_dataset.reader

    def after_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Sequence[Any]) -> None:
        for data_sample in outputs:
            record = data_sample.record
            pair = self._readers[record.visible](record.visible, record.infrared)
            columns = [(self.title, extract_detections(data_sample, runner.cfg.classes, MIN_SCORE))]
            if self.other_model:
                other_title, detect = self.other_model
                columns.append((other_title, detect(record.visible, record.infrared)))
            gt_boxes = record.get_pixel_boxes(pair.shape[1], pair.shape[0])
            path = self.output_directory / self.relative_paths[record.visible]
            save_image(draw_comparison(pair, gt_boxes, columns, runner.cfg.classes), path)
