"""Redraw the images of the manual, by running the real commands on generated data. It needs the `onnx` extra.

One short training run serves all of them. The SVG diagrams in docs/images/ are source files, and are not written here.
"""

import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from mmxspec_core.cli import main
from mmxspec_core.imaging.synthetic import write_night_set

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "docs/images"
FRAME_WIDTH = 384
EXAMPLE_INDEX = 14  # a val pair that shows all three classes
RUN = "study/runs/yolov11_tard_sscf_flir/seed_0"
STUDY = """\
title: One model on synthetic pairs
epochs: 30
img_size: 96
batch_size: 8
rows:
  - {name: both modalities, config: yolov11_tard_sscf_flir, baseline: true}
"""


def run_command(command: str, *arguments: str) -> None:
    if status := main([*command.split(), *arguments]):
        raise SystemExit(f"`mmxspec {command}` exited with status {status}")


def format_pair_paths(index: int) -> str:
    return f"data/visible/val/val_{index:04d}.png data/infrared/val/val_{index:04d}.png"


def copy_image(source: str | Path, name: str) -> None:
    """Copy an output, compressed: a PNG gets a palette, and a JPEG a lower quality."""
    image = Image.open(source).convert("RGB")
    if name.endswith(".png"):
        image.quantize(method=Image.Quantize.FASTOCTREE).save(OUTPUT_DIRECTORY / name, optimize=True)
    else:
        image.save(OUTPUT_DIRECTORY / name, quality=80, optimize=True)


def draw_markdown_table(source: str, name: str) -> None:
    """Draw the table of a Markdown file with aligned columns."""
    lines = [line for line in Path(source).read_text(encoding="utf-8").splitlines() if line.startswith("|")]
    heading, _separator, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    rule = ["─" * width for width in widths]
    text = "\n".join("  ".join(map(str.ljust, row, widths)) for row in (heading, rule, *rows))
    font, margin = ImageFont.truetype(findfont("DejaVu Sans Mono"), 14), 12
    _, _, width, height = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, font)
    image = Image.new("L", (int(width) + 2 * margin, int(height) + 2 * margin), 255)
    ImageDraw.Draw(image).text((margin, margin), text, 0, font)
    image.save(OUTPUT_DIRECTORY / name, optimize=True)


def draw_dataset_images() -> None:
    run_command("data check data --out check")
    copy_image("check/box_sizes.png", "box_sizes.png")
    run_command("data browse data --out browse --count 1")
    copy_image("browse/train_0000_boxes.jpg", "browse.jpg")
    run_command(f"data browse data --out browse --count 1 --augmented --img-size {FRAME_WIDTH}")
    copy_image("browse/train_0000_augmented.jpg", "augmented.jpg")


def draw_alignment_image() -> None:
    """Simulate an infrared camera with a wider, shifted view, and draw the overlay before and after aligning it."""
    visible_path, infrared_path = format_pair_paths(2).split()
    infrared = np.asarray(Image.open(infrared_path))
    transform = np.array([[0.85, 0, 45], [0, 0.85, 12]])
    cv2.imwrite("wide.png", cv2.warpAffine(infrared, transform, infrared.shape[::-1], borderMode=cv2.BORDER_REPLICATE))
    points = np.array([[30, 30], [350, 30], [350, 260], [30, 260], [190, 140]])
    transformed_points = points @ transform[:, :2].T + transform[:, 2]
    overlays = []
    for infrared_points in points, transformed_points:
        np.savetxt("points.txt", np.hstack([points, infrared_points]), fmt="%.2f")
        run_command(f"data align {visible_path} wide.png points.txt --out alignment --overwrite")
        overlays.append(np.asarray(Image.open("alignment/overlay.png")))
    Image.fromarray(np.hstack(overlays)).save("overlays.png")
    copy_image("overlays.png", "alignment.jpg")


def draw_training_images() -> None:
    """Train through a study, and add two rows from the same model's detections with one modality set to black."""
    Path("example.yml").write_text(STUDY)
    study_command = "study example.yml --data data --work-dir study"
    run_command(study_command)
    copy_image(f"{RUN}/curves.png", "curves.png")
    result_flags = []
    for modality in "visible", "infrared":
        data_root = shutil.copytree("data", Path(f"{modality}_black"))
        for path in data_root.glob(f"{modality}/val/*.png"):
            Image.new("L", Image.open(path).size).save(path)
        run_command(f"test {RUN} --data {data_root} --work-dir test_{modality}")
        result_flags += ["--results", f"{modality} black", f"test_{modality}/detections.json"]
    run_command(study_command, "--tables-only", *result_flags)
    draw_markdown_table("study/example.md", "study.png")


def draw_inference_images() -> None:
    run_command(f"test {RUN} --work-dir test --show-dir shown")
    copy_image(next(Path("shown").rglob(f"val_{EXAMPLE_INDEX:04d}.jpg")), "test.jpg")
    run_command(f"predict {RUN} {format_pair_paths(EXAMPLE_INDEX)} --out predicted")
    copy_image(f"predicted/val_{EXAMPLE_INDEX:04d}_detections.jpg", "detections.jpg")
    run_command(f"explain {RUN} {format_pair_paths(EXAMPLE_INDEX)} --out explained")
    copy_image("explained/tard.png", "tard.jpg")
    run_command(f"export {RUN} --out model.onnx")
    run_command(f"predict model.onnx {format_pair_paths(1)} --out predicted_onnx")
    copy_image("predicted_onnx/val_0001_detections.jpg", "export.jpg")


def draw_images() -> None:
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    with TemporaryDirectory() as work_dir, chdir(work_dir):
        write_night_set(Path("data"), train_pairs=96, val_pairs=24, width=FRAME_WIDTH)
        draw_dataset_images()
        draw_alignment_image()
        draw_training_images()
        draw_inference_images()


if __name__ == "__main__":
    draw_images()
