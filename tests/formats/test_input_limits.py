import json

import pytest
import sample_layouts as sample

from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.formats.coco import read_coco
from mmxspec_core.formats.kaist import read_kaist_labels
from mmxspec_core.formats.voc import read_voc
from mmxspec_core.formats.yaml_files import read_yaml
from mmxspec_core.formats.yolo import parse_class_names, read_data_file, read_yolo_labels
from mmxspec_core.utils.errors import InputError, raise_error


def format_coco(box_count=1, class_count=1):
    annotations = [dict(image_id=image_id, category_id=0, bbox=[0, 0, 9, 9]) for image_id in [1] * box_count + [2]]
    categories = [dict(id=index, name=f"class {index}") for index in range(class_count)]
    return json.dumps(dict(images=[dict(id=1), dict(id=2)], categories=categories, annotations=annotations))


def read_first_image(path):
    return [item for item in read_coco(path)["annotations"] if item["image_id"] == 1]


BOX_FORMATS = {
    "yolo": (lambda count: "0 .5 .5 .1 .1\n\n" * count, lambda path: read_yolo_labels(path, ["car"], raise_error)),
    "bbgt": (
        lambda count: "% bbGt version=3\n" + "person 9 9 30 60 0 0 0 0 0 0 0\n" * count,
        lambda path: read_kaist_labels(path, raise_error),
    ),
    "voc": (lambda count: sample.format_voc([(1, 1, 9, 9)] * count), lambda path: read_voc(path, raise_error)[0]),
    "coco": (format_coco, read_first_image),
}
CLASS_FORMATS = {
    "yaml": (
        lambda count: "names:\n" + "".join(f"  {index}: class {index}\n" for index in range(count)),
        lambda path: parse_class_names(read_data_file(path)["names"], path),
    ),
    "coco": (lambda count: format_coco(class_count=count), lambda path: read_coco(path)["categories"]),
}


@pytest.mark.parametrize(
    "format_file, read_file, limit",
    [pytest.param(*functions, 10_000, id=f"{name}-boxes") for name, functions in BOX_FORMATS.items()]
    + [pytest.param(*functions, 2000, id=f"{name}-classes") for name, functions in CLASS_FORMATS.items()],
)
def test_count_is_accepted_up_to_its_limit(tmp_path, format_file, read_file, limit):
    path = tmp_path / "input.txt"
    path.write_text(format_file(limit))
    assert len(read_file(str(path))) == limit
    path.write_text(format_file(limit + 1))
    with pytest.raises(InputError, match=f"input.txt: has {limit + 1:,} .* more than the limit of {limit:,}"):
        read_file(str(path))


def test_class_names_of_voc_files_are_limited(tmp_path):
    sample.write_llvip(tmp_path)
    bndbox = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    objects = "".join(f"<object><name>class {index}</name>{bndbox}</object>" for index in range(2001))
    next(tmp_path.rglob("*.xml")).write_text(f"<annotation>{objects}</annotation>")
    with pytest.raises(InputError, match="classes, more than the limit of 2,000"):
        read_dataset(tmp_path).raise_split_errors("train")


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize("read_file", [read_yaml, read_data_file])
@pytest.mark.parametrize(
    "text, message",
    [
        pytest.param("# " + "x" * 256 * 1024, "larger than the limit of 256 KiB", id="size"),
        pytest.param("names: " + "[" * 100_000, "deeper than the limit of 32 levels", id="depth"),
        pytest.param(ALIAS_BOMB, "limit of 10,000 values", id="aliases"),
        pytest.param("names:\n  0: car\n  0: bus", "line 3: the key 0 is repeated from line 2", id="repeated-key"),
        pytest.param("a: 1\nb: c: d", "line 2: is not valid YAML", id="syntax"),
    ],
)
def test_invalid_yaml_is_rejected(tmp_path, read_file, text, message):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(InputError, match=f"data.yaml.*{message}"):
        read_file(tmp_path / "data.yaml")


def test_yaml_parsing_stops_at_the_value_limit(tmp_path):
    (tmp_path / "data.yaml").write_text("names: [" + "[]," * 16_000 + "}")  # The syntax error is never reached.
    with pytest.raises(InputError, match="limit of 10,000 values"):
        read_yaml(tmp_path / "data.yaml")
