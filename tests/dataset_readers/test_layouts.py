import re
import shutil

import numpy as np
import pytest
import sample_layouts as sample
from sample_layouts import BOXES, SPLITS, WRITERS, write

from mmxspec.datasets import LoadPair, PairDataset
from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.dataset_readers.official import compare_with_official
from mmxspec_core.formats.boxes import Box
from mmxspec_core.imaging.registration import Homography
from mmxspec_core.utils.errors import InputError

TEXT_SUFFIXES = (".txt", ".xml", ".yaml", ".json")


def assert_reads_the_sample(root):
    for split, frames in SPLITS.items():
        dataset = PairDataset(root, split, pipeline=[LoadPair(sample.WIDTH)])
        assert len(dataset) == len(frames)
        for i, frame in enumerate(frames):
            loaded = dataset[i]
            assert np.array_equal(loaded["img"], sample.generate_pixels(frame))
            np.testing.assert_allclose(loaded["gt_bboxes"], np.reshape(BOXES[frame], (-1, 4)), atol=1e-4)
            names = {dataset.metainfo["classes"][label] for label in loaded["gt_bboxes_labels"]}
            assert names <= {"person", "People"} and not loaded["gt_ignore_flags"].any()
    assert read_dataset(root).problems == []


def list_files(root):
    return [path for path in sorted(root.rglob("*")) if path.is_file()]


def read_errors(root, **settings):
    return [str(error) for _, error in read_dataset(root, **settings).problems]


@pytest.mark.parametrize("layout", WRITERS)
def test_every_layout_gives_the_same_pairs(tmp_path, layout):
    WRITERS[layout](tmp_path)
    before = list_files(tmp_path)
    assert_reads_the_sample(tmp_path)
    assert list_files(tmp_path) == before
    assert read_dataset(tmp_path).uses_miss_rate == layout.startswith("kaist")


@pytest.mark.parametrize("layout", WRITERS)
def test_layouts_accept_bom_crlf_tabs_uppercase_and_hidden_files(tmp_path, layout):
    outer = tmp_path / "visible données 数据" / "my train set"
    root = outer / "unzipped"
    WRITERS[layout](root)
    for path in list_files(root):
        if path.suffix in TEXT_SUFFIXES:
            text = path.read_text()
            text = text if path.suffix == ".xml" else text.replace(" ", "\t")
            path.write_bytes(("\ufeff\n" + text.replace("\n", " \n\n")).replace("\n", "\r\n").encode())
        path.rename(path.with_suffix(path.suffix.upper()))
        for hidden_name in f"._{path.name}", "Thumbs.db":
            path.with_name(hidden_name).write_bytes(b"\0\5\26\7")
        path.with_name("classes.txt").write_text("person\n")
    shutil.copytree(root, outer / "__MACOSX")
    assert_reads_the_sample(outer)


@pytest.mark.parametrize("layout", WRITERS)
def test_unpaired_image_is_reported_and_other_pairs_are_unchanged(tmp_path, layout):
    WRITERS[layout](tmp_path)
    first, *others = read_dataset(tmp_path).splits["train"]
    (tmp_path / first.infrared).unlink()
    assert read_dataset(tmp_path).splits["train"] == others
    with pytest.raises(InputError, match="has no infrared image"):
        PairDataset(tmp_path)
    assert len(PairDataset(tmp_path, "test")) == 2


@pytest.mark.parametrize(
    "row, cause",
    [
        ("0 80 60 20 40", "not pixels"),
        ("0 0,5 0,5 0,2 0,2", "decimal comma"),
        ("0;0,5;0,5;0,2;0,2", "decimal comma"),
        ("0,0,5,0,5,0,2,0,2", "decimal comma"),
        ("1 0.5 0.5 0.2 0.2", "unknown class 1"),
        ("0 0.5 0.5 0.2", "has 4 values"),
        ("0 0.5 0.5 0.2 0.2 0.9", "has 6 values"),
        ("person 0.5 0.5 0.2 0.2", "'person' where a number is expected"),
        ("0 nan 0.5 0.2 0.2", "'nan' where a number is expected"),
        ("0 0.5 0.5 -0.2 0.2", "negative"),
    ],
)
def test_a_bad_yolo_row_names_its_line_and_cause(tmp_path, row, cause):
    sample.write_yolo(tmp_path)
    write(tmp_path / "visible/train/1.txt", f"0 0.5 0.5 0.1 0.1\n\n{row}\n{row}\n")
    first, second = read_errors(tmp_path)
    assert "1.txt, line 3: " in first and cause in first and "line 4" in second


def test_random_yolo_rows_parse_with_any_separator(tmp_path):
    sample.write_yolo(tmp_path)
    rng = np.random.default_rng(0)
    values = rng.uniform([0.3, 0.3, 0.01, 0.01], [0.7, 0.7, 0.5, 0.5], (200, 4))
    separators = rng.choice([" ", "  ", "\t", ",", ", ", ";", "; "], 200)
    rows = (
        separator.join(["0", *(f"{value:.8{rng.choice(list('fe'))}}" for value in row)])
        for separator, row in zip(separators, values, strict=True)
    )
    write(tmp_path / "visible/train/0.txt", "\n".join(rows))
    corners = [box.corners for box in read_dataset(tmp_path).splits["train"][0].boxes]
    np.testing.assert_allclose(
        corners, np.hstack([values[:, :2] - values[:, 2:] / 2, values[:, :2] + values[:, 2:] / 2]), atol=1e-7
    )


@pytest.mark.parametrize("layout", WRITERS)
def test_corrupt_labels_raise_only_input_errors(tmp_path, layout):
    WRITERS[layout](tmp_path)
    rng, error_count = np.random.default_rng(0), 0
    texts = [path for path in list_files(tmp_path) if path.suffix in TEXT_SUFFIXES and path.stat().st_size]
    for _ in range(60):
        path = texts[rng.integers(len(texts))]
        clean = path.read_bytes()
        offset = rng.integers(len(clean))
        path.write_bytes(
            clean[:offset]
            + rng.choice([b"", b"\xff", b"-", b"[", b"<", b"null", b'"'])
            + clean[offset + rng.integers(9) :]
        )
        try:
            error_count += bool(read_dataset(tmp_path).problems)
        except InputError:
            error_count += 1
        path.write_bytes(clean)
    assert error_count > 20


def test_a_misnamed_yolo_label_is_not_taken_for_background(tmp_path):
    sample.write_yolo(tmp_path)
    (tmp_path / "visible/train/1.txt").rename(tmp_path / "visible/train/01.txt")
    assert "01.txt: labels no image" in read_errors(tmp_path)[0]


def test_yolo_classes_from_classes_txt(tmp_path):
    sample.write_yolo(tmp_path)
    (tmp_path / "data.yaml").unlink()
    write(tmp_path / "classes.txt", "person\n")
    assert_reads_the_sample(tmp_path)


def test_known_flir_label_defects_are_counted(tmp_path):
    sample.write_flir(tmp_path)
    boxes = [(8, 8, 20, 30), (8, 8, 20, 30), (5, 5, 5, 30), (140, 8, 161, 30), (50, 50, 60, 60, "dog")]
    write(tmp_path / "align/Annotations/FLIR_00000_PreviewData.xml", sample.format_voc(boxes))
    index = read_dataset(tmp_path)
    assert index.problems == []
    assert sorted(kind.split()[0] for kind in index.handled["train"].elements()) == [
        "boxes",
        "dog",
        "repeated",
        "zero-size",
    ]
    assert PairDataset(tmp_path, pipeline=[LoadPair(160)])[0]["gt_bboxes"].tolist() == [
        [8, 8, 20, 30],
        [140, 8, 160, 30],
    ]
    assert "3 pairs, not 4,129" in compare_with_official(index)[0]


def test_bad_voc_objects_name_their_lines(tmp_path):
    sample.write_flir(tmp_path)
    boxes = [(8, 8, 20, 30), (8, 8, 20, 30, "tree"), ("8,5", 8, 20, 30), (30, 8, 20, 30), (200, 8, 220, 30)]
    write(tmp_path / "align/Annotations/FLIR_00000_PreviewData.xml", sample.format_voc(boxes))
    causes = (
        "line 7: has the unknown class 'tree'",
        "line 10: has a decimal comma",
        "line 13: .*negative",
        "entirely outside",
    )
    assert all(re.search(cause, text) for cause, text in zip(causes, read_errors(tmp_path), strict=True))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_xml_entities_and_oversized_label_files_are_rejected(tmp_path, encoding):
    sample.write_llvip(tmp_path)
    (tmp_path / "Annotations/010000.xml").write_text('<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', encoding)
    (tmp_path / "Annotations/010001.xml").write_bytes(b" " * 5 * 2**20)
    entities, size = read_errors(tmp_path)
    assert "declares XML entities" in entities and "limit of 4 MiB" in size


def test_labels_drawn_at_another_resolution(tmp_path):
    sample.write_llvip(tmp_path)
    label = tmp_path / "Annotations/010000.xml"
    write(label, sample.format_voc([(4, 8, 20, 48)]).replace(">160<", ">80<").replace(">128<", ">64<"))
    assert PairDataset(tmp_path, pipeline=[LoadPair(160)])[0]["gt_bboxes"].tolist() == [[8, 16, 40, 96]]
    write(label, label.read_text().replace(">64<", ">80<"))
    with pytest.raises(InputError, match="labels an image of 80 x 80"):
        PairDataset(tmp_path, pipeline=[LoadPair(160)])


def test_kaist_prefers_sanitized_train_and_improved_test_labels(tmp_path):
    sample.write_kaist(tmp_path)
    shutil.rmtree(tmp_path / "imageSets")
    rows = (
        "% bbGt version=3\nperson 1 2 3 4 1 0 0 0 0 0 0\npeople 5 6 7 8 0 0 0 0 0 0 0\nperson 2 2 3 4 0 0 0 0 0 1 0\n"
    )
    for directory, frame in (
        ("sanitized_annotations/sanitized_annotations", 1),
        ("annotations_KAIST_test_set", 3),
        ("annotations_KAIST_test_set", 4),
    ):
        write(tmp_path / directory / f"{sample.get_kaist_name(frame).replace('/', '_')}.txt", rows)
    write(tmp_path / "images/set06/V000/lwir/I00001.jpg", "not among the test frames")
    index = read_dataset(tmp_path)
    assert index.problems == []
    assert [record.name for record in index.splits["train"]] == [sample.get_kaist_name(1)]
    for record in index.splits["train"] + index.splits["test"]:
        assert record.boxes == [
            Box("person", (1, 2, 4, 6), False, 1),
            Box("person", (5, 6, 12, 14), True, 0),
            Box("person", (2, 2, 5, 6), True, 0),
        ]


def test_m3fd_requires_lists_or_holdout(tmp_path):
    root = tmp_path / "m3fd"
    sample.write_m3fd(root)
    lists = {f"{split}_list": str((root / f"{split}.txt").rename(tmp_path / f"{split}.txt")) for split in SPLITS}
    with pytest.raises(InputError, match="no official split"):
        PairDataset(root)
    assert [len(PairDataset(root, split, **lists)) for split in ("train", "val")] == [3, 2]
    assert [len(PairDataset(root, split, holdout=0.4)) for split in ("train", "val")] == [3, 2]
    write(tmp_path / "test.txt", "00003\n00001\n00007\n")
    missing, shared = read_errors(root, **lists)
    assert "test.txt, line 3: lists 00007" in missing and "00001.png: is in both splits" in shared


def test_a_name_alone_may_be_in_both_splits(tmp_path):
    sample.write_yolo(tmp_path)
    for path in list(tmp_path.glob("*/test/3.*")):
        path.rename(path.with_stem("0"))
    assert read_errors(tmp_path) == []
    for modality in "visible", "infrared":
        shutil.copy(tmp_path / modality / "train/0.jpg", tmp_path / modality / "test")
    with pytest.raises(InputError, match="in both splits"):
        PairDataset(tmp_path, "val")


@pytest.mark.parametrize("pairs, fraction", [(2, 0.1), (7, 0.5), (100, 0.2), (103, 0.07), (60, 0.9)])
def test_holdout_consists_of_consecutive_blocks(tmp_path, pairs, fraction):
    write(tmp_path / "data.yaml", "train: visible/train\nnames: [person]")
    for frame in range(pairs):
        for name in f"visible/train/f{frame}.jpg", f"infrared/train/f{frame}.jpg", f"visible/train/f{frame}.txt":
            write(tmp_path / name, "")
    splits = read_dataset(tmp_path, holdout=fraction).splits
    train, holdout = ([int(record.name[1:]) for record in splits[split]] for split in ("train", "holdout"))
    assert sorted(train + holdout) == list(range(pairs))
    assert len(holdout) == max(round(fraction * pairs), 1)
    assert (np.diff(holdout) != 1).sum() < 5
    with pytest.raises(InputError, match=r"no val split.*--holdout"):
        PairDataset(tmp_path, "val")


def test_classes_match_by_name(night_set):
    dataset = PairDataset(night_set)
    other = PairDataset(night_set, classes=["Sign", "tree", "PERSON"])
    for i in range(len(dataset)):
        expected = [{0: 2, 2: 0}[label] for label in dataset.get_data_info(i)["labels"] if label != 1]
        assert other.get_data_info(i)["labels"] == expected
    assert other.metainfo["category_ids"] == [3, None, 1]
    assert [warning.rpartition(": ")[2] for warning in other.warnings] == ["car", "tree"]


@pytest.mark.parametrize(
    "name, counts",
    [
        ("msrs", {"train": (268, 648 + 100 + 339), "val": (93, 245 + 27 + 122)}),
        ("llvip-256", {"train": (1097, 3770 - 2), "test": (366, 1060)}),
    ],
)
def test_real_sets_have_their_published_counts(real_data, name, counts):
    splits = read_dataset(real_data / name).splits
    assert {split: (len(rows), sum(len(row.boxes) for row in rows)) for split, rows in splits.items()} == counts


def test_a_yolo_path_that_exists_is_never_swapped_for_a_local_one(tmp_path):
    local, remote = tmp_path / "local", tmp_path / "remote"
    sample.write_yolo(local)
    sample.write_yolo(remote)
    write(
        local / "data.yaml", f"train: [visible/train, {remote}/visible/train]\nval: nigth/visible/test\nnames: [person]"
    )
    index = read_dataset(local)
    assert [record.visible.startswith(str(remote)) for record in index.splits["train"]] == [False] * 3 + [True] * 3
    assert "nigth/visible/test, which is not an existing directory" in read_errors(local)[0]
    shutil.rmtree(remote)
    assert "one directory twice" in read_errors(local)[0]


def test_labels_of_a_warped_image_are_rejected(tmp_path):
    sample.write_llvip(tmp_path)
    write(
        tmp_path / "Annotations/010000.xml",
        sample.format_voc([(4, 8, 20, 48)]).replace(">160<", ">80<").replace(">128<", ">64<"),
    )
    homography = Homography(np.eye(3), (160, 128), (160, 128)).to_dict()
    with pytest.raises(InputError, match="labels an image of 80 x 64"):
        PairDataset(tmp_path, pipeline=[LoadPair(160, homography=homography)])
