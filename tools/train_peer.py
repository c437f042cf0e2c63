"""Train Ultralytics' YOLO11n from scratch on a dataset of pairs, and score its last epoch with mmxspec's evaluator.

Each run writes WORK_DIR/CAMERAS/seed_N/detections.json, which a study takes as a row. Run it again to resume.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import peer
from benchmarks.data import write_ultralytics_dataset

from mmxspec.apis import score
from mmxspec.checkpoint.work_dir import lock_work_dir
from mmxspec.datasets import PairDataset
from mmxspec_core.evaluation.coco import AP, AP50
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import read_json, write_json
from mmxspec_core.utils.output_paths import check_outside_dataset


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, metavar="PATH")
    parser.add_argument("--cameras", choices=["both", "infrared", "visible"], default="both")
    parser.add_argument("--img-size", type=int, default=640)
    parser.add_argument("--batch-size", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=120)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], metavar="N")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/peer"), metavar="DIR")
    return parser.parse_args()


def translate_ids(detections: list[dict[str, Any]], test: PairDataset) -> list[dict[str, Any]]:
    """Replace Ultralytics' ids, the image's index and the label plus 1, with those of the dataset."""
    image_ids = [test.get_data_info(index)["img_id"] for index in range(len(test))]
    category_ids = test.metainfo["category_ids"]
    translated = []
    for item in detections:
        image_id, category_id = image_ids[item["image_id"]], category_ids[item["category_id"] - 1]
        if category_id is not None:
            translated.append(dict(image_id=image_id, category_id=category_id, bbox=item["bbox"], score=item["score"]))
    return translated


def complete_run(args: argparse.Namespace, seed: int, work_dir: Path, train: PairDataset, test: PairDataset) -> str:
    """Train or resume one seed, write its detections, and return a summary line."""
    sizes = dict(img_size=args.img_size, batch_size=args.batch_size, epochs=args.epochs)
    settings = dict(sizes, train_data=train.fingerprint)
    record_path = work_dir / "run.json"
    record: dict[str, Any] = dict(settings=settings, epoch_seconds=[])
    if record_path.exists():
        record = read_json(record_path)
    for key, value in settings.items():
        if record["settings"][key] != value:
            change = f"{key} was {record['settings'][key]}, is {value}"
            raise InputError(f"holds a run with other settings, so choose another --work-dir: {change}", work_dir)

    def record_epoch_time(epoch: int, seconds: float) -> None:
        record["epoch_seconds"][epoch:] = [seconds]  # An epoch whose checkpoint was lost is run again.
        write_json(record, record_path)

    with tempfile.TemporaryDirectory(dir=work_dir) as temporary_directory:
        data_file = write_ultralytics_dataset(train, test, args.cameras, Path(temporary_directory))
        detections, ultralytics_metrics = peer.train_and_detect(data_file, work_dir, seed, record_epoch_time, **sizes)
    write_json(translate_ids(detections, test), work_dir / "detections.json")
    metrics = score(args.data, work_dir / "detections.json", "coco").metrics
    return (
        f"{args.cameras}, seed {seed}: AP50 / AP {100 * metrics[AP50]:.1f} / {100 * metrics[AP]:.1f}, "
        f"or {ultralytics_metrics['AP50']:.1f} / {ultralytics_metrics['AP']:.1f} by its own evaluator; "
        f"{sum(record['epoch_seconds']):,.0f} s of training"
    )


def main() -> None:
    args = parse_arguments()
    summaries = []
    try:
        output_directory = check_outside_dataset(args.work_dir.expanduser().resolve(), args.data, "--work-dir")
        train = PairDataset(args.data, "train")
        test = PairDataset(args.data, "test", train.metainfo["classes"])
        for seed in args.seeds:
            work_dir = output_directory / args.cameras / f"seed_{seed}"
            with lock_work_dir(work_dir, wait=False):
                summaries.append(complete_run(args, seed, work_dir, train, test))
    except InputError as error:
        sys.exit(f"train_peer: error: {error}")
    print(*summaries, sep="\n")


if __name__ == "__main__":
    main()
