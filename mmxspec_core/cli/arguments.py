"""Argument types and flags that several commands share."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer, _SubParsersAction
from collections.abc import Callable
from typing import Any

from mmxspec_core.utils.garbage_collection import freeze_imported_objects

SPLITS = ["train", "val", "test", "holdout"]
CONFIG_HELP = "a path, or a name such as yolov11_plus_flir"
MODEL_HELP = "a checkpoint, the work directory of a finished run, or an export"
COMPILE_HELP = "use torch.compile, with CUDA graphs on a GPU"
DEVICE_HELP = "such as cpu, cuda:1 or mps (default: a CUDA GPU if there is one, else cpu)"


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not an integer >= 1")
    return int(text)


def parse_int_list(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def parse_fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ArgumentTypeError(f"{text!r} is not between 0 and 1")
    return float(text)


def parse_setting(text: str) -> str:
    if "=" not in text:
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return text


def parse_thermal_range(text: str) -> str | tuple[float, float]:
    if text == "auto":
        return text
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not auto or LOW:HIGH") from None
    return low, high


def parse_frame_size(text: str) -> tuple[int, int]:
    width, _, height = text.lower().partition("x")
    if not height:
        raise ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT")
    return parse_positive_int(width), parse_positive_int(height)


def add_frame_size_flag(parser: ArgumentParser) -> None:
    help_text = "the camera's frame size, such as 640x512: pad only as far as that shape needs, not to a square"
    parser.add_argument("--frame-size", type=parse_frame_size, metavar="WxH", help=help_text)


def add_overwrite_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the outputs of an earlier command")


def add_command(
    commands: _SubParsersAction, name: str, handler: Callable[[Namespace], Any], help_text: str, has_json: bool = False
) -> ArgumentParser:
    parser = commands.add_parser(name, help=help_text, description=help_text)
    parser.set_defaults(command=name, handler=handler, json=False)
    parser.add_argument("--debug", action="store_true", help="show warnings and tracebacks")
    if has_json:
        parser.add_argument("--json", action="store_true", help="print one JSON document and nothing else")
    return parser


def add_config_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--img-size", type=parse_positive_int, metavar="S", help="side of the input, a multiple of 32")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        type=parse_setting,
        metavar="KEY=VALUE",
        help="override the config, as in MMDetection",
    )


def add_data_flags(parser: ArgumentParser, reads_images: bool = True) -> None:
    group = parser.add_argument_group("reading the dataset")
    group.add_argument(
        "--holdout", type=float, metavar="FRACTION", help="validate on held-out blocks of consecutive train frames"
    )
    group.add_argument("--train-list", metavar="FILE", help="the train frames of M3FD, KAIST or FLIR")
    group.add_argument("--test-list", metavar="FILE", help="their test frames")
    group.add_argument(
        "--exclude-list", metavar="FILE", help="leave out these pairs; it has a line such as val/NAME for each"
    )
    if reads_images:
        add_image_flags(group)


def add_image_flags(group: _ActionsContainer) -> None:
    group.add_argument(
        "--thermal-range",
        type=parse_thermal_range,
        metavar="LOW:HIGH",
        help="raw values that become 0 and 255, or auto",
    )
    group.add_argument("--homography", metavar="FILE", help="from `mmxspec data align`; or none, or stored")


SPLIT_FLAGS = ("holdout", "train_list", "test_list", "exclude_list")
DATA_FLAGS = ("data", *SPLIT_FLAGS, "thermal_range", "homography")


def import_apis(args: Namespace) -> Any:
    """Import `mmxspec.apis`, and with it PyTorch and MMDetection, which takes several seconds."""
    from mmxspec import apis

    if args.owns_process:
        freeze_imported_objects()
    return apis


def parse_cfg_options(args: Namespace) -> dict[str, Any]:
    from mmengine.config import DictAction

    from mmxspec.config.errors import wrap_config_errors

    with wrap_config_errors("--cfg-options"):
        settings = (text.split("=", 1) for text in getattr(args, "cfg_options", None) or ())
        return {key: DictAction._parse_iterable(value) for key, value in settings}


def load_config_from_args(args: Namespace, *flags: str, is_model: bool = False) -> Any:
    """Load `args.config`, which names a trained model if `is_model`, and apply the named flags to it."""
    apis = import_apis(args)
    options = parse_cfg_options(args)
    options |= {flag: value for flag in ("launcher", "device") if (value := getattr(args, flag, None))}
    load = apis.load_model_config if is_model else apis.load_config
    return load(args.config, options=options, **{flag: getattr(args, flag) for flag in flags})


def print_errors(outcome: Any) -> dict[str, Any]:
    for error in outcome.problems:
        print(f"mmxspec: error: {error}", file=sys.stderr)
    return vars(outcome)
