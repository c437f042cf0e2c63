import pytest
import sample_layouts as sample

from mmxspec_core.dataset_readers.assembly import read_records
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.labels import CocoLabelReader, VocLabelReader, YoloLabelReader
from mmxspec_core.dataset_readers.pairing import pair_by_suffix, pair_directories
from mmxspec_core.dataset_readers.splits import read_frame_list
from mmxspec_core.sources.directories import list_files, normalize_name
from mmxspec_core.utils.errors import raise_error

BOXES = {"a": (40, 32, 80, 64), "b": (80, 64, 120, 96)}


def create_pairs(root, pairing):
    for name in BOXES:
        for path in f"rgb/{name}.png", f"ir/{name}.png", f"both/{name}_w.png", f"both/{name}_t.png":
            sample.write(root / path, "")
    if pairing == "suffix":
        return pair_by_suffix(root / "both", "_w", "_t", raise_error)
    return pair_directories(root / "rgb", root / "ir", raise_error)


def create_label_reader(root, label_format):
    for name, box in BOXES.items():
        sample.write(root / f"{name}.xml", sample.format_voc([box]))
        sample.write(root / f"{name}.txt", sample.format_yolo([box]))
    if label_format == "voc":
        return VocLabelReader(list_files(root, [".xml"], raise_error))
    if label_format == "yolo":
        return YoloLabelReader([list_files(root, [".txt"], raise_error)], ["person"])
    annotations = [dict(image_id=name, category_id=1, bbox=[*box[:2], 40, 32]) for name, box in BOXES.items()]
    content = dict(categories=[dict(id=1, name="person")], annotations=annotations)
    return CocoLabelReader("labels.json", content, {name: dict(id=name) for name in BOXES})


@pytest.mark.parametrize("pairing", ["directories", "suffix"])
@pytest.mark.parametrize("label_format", ["voc", "yolo", "coco"])
@pytest.mark.parametrize("has_list", [False, True])
def test_any_pairing_split_and_label_format_combine(tmp_path, pairing, label_format, has_list):
    pairs = create_pairs(tmp_path, pairing)
    label_reader = create_label_reader(tmp_path / "labels", label_format)
    keys = None
    if has_list:
        sample.write(tmp_path / "train.txt", "B.png\na\n")
        keys = read_frame_list(DatasetIndex(tmp_path, ""), tmp_path / "train.txt", pairs.get_keys(), normalize_name)
    records = read_records(pairs, label_reader, raise_error, keys)
    actual = [(record.name, record.get_pixel_boxes(sample.WIDTH, sample.HEIGHT)[0].corners) for record in records]
    assert actual == sorted(BOXES.items(), reverse=has_list)
