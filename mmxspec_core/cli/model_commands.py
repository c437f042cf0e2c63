"""The predict, explain and export commands."""

from argparse import Namespace, _SubParsersAction
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmxspec_core.cli.arguments import (
    COMPILE_HELP,
    DEVICE_HELP,
    MODEL_HELP,
    SPLIT_FLAGS,
    add_command,
    add_data_flags,
    add_frame_size_flag,
    add_image_flags,
    add_overwrite_flag,
    import_apis,
    parse_fraction,
    print_errors,
)
from mmxspec_core.utils.allocator import keep_freed_memory
from mmxspec_core.utils.files import create_unused_directory
from mmxspec_core.utils.text import format_count

if TYPE_CHECKING:
    from mmxspec_core.inference.predictor import Predictor


def add_commands(commands: _SubParsersAction) -> None:
    predict = add_command(commands, "predict", run_predict, "detect in a pair of images, directories or videos")
    explain = add_command(commands, "explain", run_explain, "plot the intermediate results of TARD, SSCF and Realign")
    export = add_command(commands, "export", run_export, "write a checkpoint as ONNX or OpenVINO")
    predict.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    for parser in explain, export:
        parser.add_argument("model", metavar="CHECKPOINT", help="a checkpoint, or the work directory of a finished run")
    for parser in predict, explain, export:
        parser.add_argument("--config", help="replaces the stored model; needed for third-party components")
        add_frame_size_flag(parser)
        add_overwrite_flag(parser)
    for parser in predict, explain:
        modality_help = "or none, if the model was trained to work without it" if parser is predict else None
        for modality in "visible", "infrared":
            parser.add_argument(modality, metavar=modality.upper(), help=modality_help)
        parser.add_argument("--out", metavar="DIR", help="the output directory (default: a new one in work_dirs)")
        parser.add_argument("--device", help=DEVICE_HELP)
        add_image_flags(parser)
    predict.add_argument(
        "--score-thr", type=parse_fraction, metavar="S", help="default: 0.25, or test_cfg.score_thr if that is higher"
    )
    predict.add_argument("--no-pictures", action="store_true", help="write only predictions.json")
    predict.add_argument("--compile", action="store_true", help=COMPILE_HELP)

    export.add_argument("--format", choices=["onnx", "openvino"], help="default: openvino for a .xml, else onnx")
    export.add_argument(
        "--out", metavar="PATH", help="a .onnx or .xml file, or a directory (default: beside the checkpoint)"
    )
    export.add_argument("--precision", choices=["fp32", "bf16", "int8"], default="fp32", help="for OpenVINO")
    export.add_argument("--dynamic-batch", action="store_true", help="accept any batch size")
    export.add_argument("--data", metavar="PATH", help="its train pairs calibrate int8 and verify the export")
    add_data_flags(export, reads_images=False)


def _load_inferencer(args: Namespace, compile: bool = False) -> Any:
    inferencer = import_apis(args).PairInferencer(
        args.model, args.config, args.device, args.thermal_range, args.homography, args.frame_size, compile
    )
    for message in inferencer.config_messages:
        print(message)
    return inferencer


def _load_predictor(args: Namespace) -> "Predictor":
    """Load an export without importing PyTorch, unless a flag needs PyTorch or MMEngine to be validated."""
    from mmxspec_core.inference.export_format import locate_export
    from mmxspec_core.inference.predictor import load_export_predictor

    export_path = locate_export(args.model)
    if export_path is None or args.config or args.compile or args.device not in (None, "cpu"):
        return _load_inferencer(args, args.compile)
    return load_export_predictor(export_path, args.thermal_range, args.homography, args.frame_size)


@contextmanager
def _choose_output_directory(args: Namespace) -> Iterator[Path]:
    """Yield `--out`, or else a new directory, which is removed if the command fails before it writes there."""
    if args.out:
        yield Path(args.out)
        return
    directory = create_unused_directory(Path("work_dirs", args.command))
    try:
        yield directory
    finally:
        with suppress(OSError):
            directory.rmdir()


def _parse_source(name: str) -> str | None:
    return None if name == "none" and not Path(name).exists() else name


def run_predict(args: Namespace) -> dict[str, Any]:
    from mmxspec_core.inference.predicting import predict

    predictor = _load_predictor(args)
    if predictor.reader.homography and not args.homography:
        print("Aligning the infrared by the model's homography; --homography none turns that off")
    keep_freed_memory()
    visible, infrared = _parse_source(args.visible), _parse_source(args.infrared)
    with _choose_output_directory(args) as output_directory:
        pictures = not args.no_pictures
        summary = predict(predictor, visible, infrared, output_directory, args.score_thr, pictures, args.overwrite)
    detections, pairs = format_count(summary.detections, "detection"), format_count(summary.pairs, "pair")
    print(f"{detections} in {pairs}: {output_directory}")
    return print_errors(summary)


def run_explain(args: Namespace) -> None:
    inferencer = _load_inferencer(args)
    with _choose_output_directory(args) as output_directory:
        paths = import_apis(args).explain(inferencer, args.visible, args.infrared, output_directory, args.overwrite)
    print(*paths, sep="\n")


def run_export(args: Namespace) -> None:
    from mmxspec_core.inference.runtimes import has_native_bf16

    export_format = args.format or ("openvino" if str(args.out).lower().endswith(".xml") else "onnx")
    splits = {flag: getattr(args, flag) for flag in SPLIT_FLAGS}
    path, deviation = import_apis(args).export(
        args.model,
        args.out,
        export_format,
        args.precision,
        args.dynamic_batch,
        args.data,
        args.config,
        args.frame_size,
        args.overwrite,
        **splits,
    )
    print(f"Wrote {path}; it differs from PyTorch by {deviation.score:.1e} in scores, {deviation.box:.1e} in boxes")
    if args.precision == "bf16" and not has_native_bf16():
        print("This CPU has no bf16 support, so on it the export was verified, and runs, in fp32")
