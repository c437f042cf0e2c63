"""MMEngine metrics. They need no annotation file, because each data sample carries its ground truth."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

from mmxspec_core.evaluation.coco import CocoReport
from mmxspec_core.evaluation.coco_tables import DEFAULT_MAX_DETS, check_max_dets
from mmxspec_core.evaluation.miss_rate import MissRateReport
from mmxspec_core.evaluation.scoring_set import Frame, ScoringSet, build_coco_annotations
from mmxspec_core.formats.boxes import xyxy_to_xywh
from mmxspec_core.utils.garbage_collection import pause_garbage_collection


class PairMetric(BaseMetric):
    """Collects each pair's untransformed labels and its detections. `report` holds the last evaluation.

    Each data sample needs `record`, `img_id`, `ori_shape` and `pred_instances`, with `bboxes` (N, 4) as x1, y1, x2, y2
    in the pixels of the original image, `labels` (N,) and `scores` (N,).
    """

    report: CocoReport | MissRateReport | None = None

    def __init__(self, collect_device: str = "gpu", **kwargs: Any) -> None:
        # MMEngine's "gpu" gathers over the process group, gloo's too; its "cpu" needs a shared directory.
        super().__init__(collect_device, **kwargs)

    @abstractmethod
    def build_report(self, scored: ScoringSet) -> CocoReport | MissRateReport:
        """Evaluate the collected ground truth and detections."""

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            record = sample["record"]
            height, width = sample["ori_shape"]
            frame = Frame(sample["img_id"], record.name, width, height, record.get_pixel_boxes(width, height))
            pred_instances = sample["pred_instances"]
            bboxes = xyxy_to_xywh(pred_instances["bboxes"].cpu().numpy())
            labels = pred_instances["labels"].cpu().numpy()
            scores = pred_instances["scores"].cpu().numpy()
            self.results.append((frame, bboxes, labels, scores))

    @pause_garbage_collection()
    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        ids = self.dataset_meta["category_ids"]  # None for a class that the dataset does not have
        categories = {name: n for name, n in zip(self.dataset_meta["classes"], ids, strict=True) if n is not None}
        frames, detections = [], []
        for frame, bboxes, labels, scores in results:
            frames.append(frame)
            for bbox, label, score in zip(bboxes.tolist(), labels.tolist(), scores.tolist(), strict=True):
                if ids[label] is not None:
                    detections.append(dict(image_id=frame.id, category_id=ids[label], bbox=bbox, score=score))
        self.report = self.build_report(ScoringSet(build_coco_annotations(frames, categories), detections))
        return {name.removeprefix(f"{self.default_prefix}/"): value for name, value in self.report.metrics.items()}


@METRICS.register_module()
class PairCocoMetric(PairMetric):
    """COCO AP overall and by class, size and time of day, with precision and recall.

    Args:
        max_dets: How many detections of each class in each image AP counts. `model.test_cfg.max_per_img` applies first.
        collect_device, collect_dir, prefix: As in MMEngine's `BaseMetric`, but `collect_device` defaults to "gpu".
    """

    default_prefix = "coco"

    def __init__(self, *, max_dets: int = DEFAULT_MAX_DETS, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_max_dets(max_dets)
        self.max_dets = max_dets

    def build_report(self, scored: ScoringSet) -> CocoReport:
        return CocoReport(scored, self.max_dets)


@METRICS.register_module()
class MissRateMetric(PairMetric):
    """The log-average miss rate of the class `person`, in percent. KAIST's frames use its reasonable setting.

    Args:
        collect_device, collect_dir, prefix: As in MMEngine's `BaseMetric`, but `collect_device` defaults to "gpu".
    """

    default_prefix = "miss_rate"

    def build_report(self, scored: ScoringSet) -> MissRateReport:
        return MissRateReport(scored)
