"""The same few pairs and boxes, written in each layout as its publishers do."""

import json

import cv2
import numpy as np

WIDTH, HEIGHT = 160, 128
SPLITS = {"train": [0, 1, 2], "test": [3, 4]}
BOXES = [[(8, 16, 40, 96), (80, 8, 120, 72)], [(16, 32, 56, 112)], [], [(40, 24, 72, 104)], [(96, 8, 136, 120)]]


def generate_pixels(frame):
    return np.random.default_rng(frame).integers(0, 256, (HEIGHT, WIDTH, 4), np.uint8)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    # Lossless under any suffix, so that the pixels can be compared.
    path.write_bytes(content.encode() if isinstance(content, str) else cv2.imencode(".png", content)[1].tobytes())


def write_pair(frame, visible, infrared):
    write(visible, generate_pixels(frame)[..., :3])
    write(infrared, generate_pixels(frame)[..., 3])


def format_voc(boxes, name="person", xywh=False):
    def format_object(x1, y1, x2, y2, label=name):
        coordinates = dict(x=x1, y=y1, w=x2 - x1, h=y2 - y1) if xywh else dict(xmin=x1, ymin=y1, xmax=x2, ymax=y2)
        inner = "".join(f"<{tag}>{value}</{tag}>" for tag, value in coordinates.items())
        return f"<object>\n <name>{label}</name> <bndbox>{inner}</bndbox>\n</object>\n"

    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return (
        f'<?xml version="1.0"?>\n<annotation>\n{size}\n{"".join(format_object(*box) for box in boxes)}</annotation>\n'
    )


def format_yolo(boxes):
    return "".join(
        f"0 {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} {(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
        for x1, y1, x2, y2 in boxes
    )


def write_flir(root):
    for split, frames in SPLITS.items():
        names = [f"FLIR_{frame:05d}" for frame in frames]
        listing = "align_train.txt" if split == "train" else "align_validation.txt"
        write(root / "align" / listing, "".join(f"{name}_PreviewData\n" for name in names))
        for frame, name in zip(frames, names, strict=True):
            images = root / "align/JPEGImages"
            write_pair(frame, images / f"{name}_RGB.jpg", images / f"{name}_PreviewData.jpeg")
            write_pair(99, images / f"{name}_mask.jpg", root / f"align/AnnotatedImages/{name}_RGB.jpg")
            write(root / f"align/Annotations/{name}_PreviewData.xml", format_voc(BOXES[frame]))


def write_llvip(root):
    for split, frames in SPLITS.items():
        for frame in frames:
            write_pair(frame, *(root / modality / split / f"01000{frame}.jpg" for modality in ("visible", "infrared")))
            write(root / f"Annotations/01000{frame}.xml", format_voc(BOXES[frame]))


def write_m3fd(root):
    for split, frames in SPLITS.items():
        write(root / f"{split}.txt", "".join(f"0000{frame}.png\n" for frame in frames))
        for frame in frames:
            write_pair(frame, root / f"Vis/0000{frame}.png", root / f"Ir/0000{frame}.png")
            write(root / f"Annotation/0000{frame}.xml", format_voc(BOXES[frame], "People"))


def get_kaist_name(frame):
    return f"set{(0, 1, 3, 6, 9)[frame]:02d}/V000/I{20 * frame + 19:05d}"


def write_kaist(root, label_format="xywh"):
    for split, frames in SPLITS.items():
        listing = "train-all-02.txt" if split == "train" else "test-all-20.txt"
        write(root / "imageSets" / listing, "".join(f"{get_kaist_name(frame)}\n" for frame in frames))
        for frame in frames:
            name = get_kaist_name(frame)
            video, image = name.rsplit("/", 1)
            write_pair(
                frame, *(root / "images" / video / modality / f"{image}.jpg" for modality in ("visible", "lwir"))
            )
            if label_format == "bbgt":
                rows = [f"person {x} {y} {x2 - x} {y2 - y} 0 0 0 0 0 0 0\n" for x, y, x2, y2 in BOXES[frame]]
                write(root / f"annotations/{name.replace('/', '_')}.txt", "% bbGt version=3\n" + "".join(rows))
            else:
                write(root / f"annotations-xml-new/{name}.xml", format_voc(BOXES[frame], xywh=label_format == "xywh"))


def write_yolo(root, labels="visible"):
    write(
        root / "data.yaml",
        "path: E:\\sets\\mine\ntrain: visible/train\nval: /srv/mine/visible/test\nnames:\n  0: person\n",
    )
    for split, frames in SPLITS.items():
        for frame in frames:
            write_pair(frame, *(root / modality / split / f"{frame}.jpg" for modality in ("visible", "infrared")))
            write(root / labels / split / f"{frame}.txt", format_yolo(BOXES[frame]))


def write_coco(root, lwir_field=True):
    for split, frames in SPLITS.items():
        person = 1 if split == "train" else 7  # The two files number their classes differently.
        images, annotations = [], []
        for frame in frames:
            images.append(dict(id=100 + frame, file_name=f"{frame}.jpg", width=WIDTH, height=HEIGHT))
            if lwir_field:
                images[-1]["file_name_lwir"] = f"{frame}_lwir.jpg"
                write_pair(frame, root / split / f"{frame}.jpg", root / split / f"{frame}_lwir.jpg")
            else:
                write_pair(frame, root / "rgb" / split / f"{frame}.jpg", root / "thermal" / split / f"{frame}.jpg")
            for x, y, x2, y2 in BOXES[frame]:
                annotations.append(dict(image_id=100 + frame, category_id=person, bbox=[x, y, x2 - x, y2 - y]))
        categories = [dict(id=person, name="person"), dict(id=3, name="car")]
        content = dict(images=images, annotations=annotations, categories=categories)
        write(root / f"Annotation_{split}.json", json.dumps(content, indent=1))


WRITERS = {
    "flir": write_flir,
    "llvip": write_llvip,
    "m3fd": write_m3fd,
    "kaist-xywh": write_kaist,
    "kaist-corners": lambda root: write_kaist(root, "corners"),
    "kaist-bbgt": lambda root: write_kaist(root, "bbgt"),
    "yolo": write_yolo,
    "yolo-labels": lambda root: write_yolo(root, "labels"),
    "coco-lwir": write_coco,
    "coco-directories": lambda root: write_coco(root, lwir_field=False),
}
