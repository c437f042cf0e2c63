"""The train, test, profile and demo commands."""

from argparse import Namespace, _SubParsersAction
from pathlib import Path

from mmxspec_core.cli.arguments import (
    COMPILE_HELP,
    CONFIG_HELP,
    DATA_FLAGS,
    DEVICE_HELP,
    MODEL_HELP,
    SPLITS,
    add_command,
    add_config_flags,
    add_data_flags,
    add_frame_size_flag,
    import_apis,
    load_config_from_args,
    parse_positive_int,
)
from mmxspec_core.cli.score_command import add_max_dets_flag
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.run_paths import LAST


def add_commands(commands: _SubParsersAction) -> None:
    train = add_command(commands, "train", run_train, "train a detector")
    test = add_command(commands, "test", run_test, "score a checkpoint", has_json=True)
    profile = add_command(
        commands, "profile", run_profile, "count a model's parameters and multiply-adds", has_json=True
    )
    train.add_argument("config", metavar="CONFIG", help=CONFIG_HELP)
    test.add_argument("config", metavar="CONFIG", help=f"{CONFIG_HELP}; leave it out to test MODEL as it was trained")
    test.add_argument("checkpoint", metavar="MODEL", nargs="?", help=MODEL_HELP)
    test.usage = "%(prog)s [CONFIG] MODEL [options]"
    profile.add_argument("config", metavar="CONFIG_OR_MODEL", help=f"{CONFIG_HELP}; or a checkpoint or a work dir")
    for parser in train, test, profile:
        add_config_flags(parser)
    profile.add_argument("--device", help=DEVICE_HELP)
    profile.add_argument("--latency", action="store_true", help="time it too, on this machine")
    for parser in train, test:
        parser.add_argument("--data", metavar="PATH", help="the dataset's directory; its layout is detected")
        parser.add_argument("--work-dir", metavar="DIR", help="where to write")
        parser.add_argument("--batch-size", type=parse_positive_int, metavar="B", help="pairs in a batch, on each GPU")
        parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"])
        parser.add_argument("--device", help=DEVICE_HELP)
        add_frame_size_flag(parser)
        add_data_flags(parser)
    train.add_argument("--epochs", type=parse_positive_int, metavar="N")
    train.add_argument("--seed", type=int, metavar="N")
    train.add_argument("--pretrained", metavar="FILE", help="start from an Ultralytics YOLO11 .pt or a checkpoint")
    train.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="PATH",
        help="resume this checkpoint, or without PATH the work dir's latest",
    )
    train.add_argument("--amp", action="store_true", help="use mixed precision, also where the default is fp32")
    train.add_argument("--auto-scale-lr", action="store_true", help="scale the learning rate with the batch size")
    train.add_argument("--compile", action="store_true", help=COMPILE_HELP)
    test.add_argument("--split", choices=SPLITS, help="default: test, or val if there is none")
    add_max_dets_flag(test)
    test.add_argument("--robustness", action="store_true", help="also score it on corrupted and shifted images")
    test.add_argument("--show-dir", metavar="DIR", help="draw each pair's ground truth beside its detections there")
    test.add_argument("--compare", metavar="MODEL", help="a second model to draw in --show-dir")

    demo = add_command(commands, "demo", run_demo, "train and test the whole method on a small synthetic night set")
    demo.add_argument("--work-dir", metavar="DIR", help="a new directory to write to (default: work_dirs/demo)")


def _is_trained_model(name: str) -> bool:
    path = Path(name).expanduser()
    return path.is_dir() or path.suffix.lower() in (".pth", ".pt", ".ckpt", ".onnx", ".xml") or path.name == LAST


def run_train(args: Namespace) -> None:
    from mmxspec.config.loading import enable_amp

    apis = import_apis(args)
    cfg = load_config_from_args(
        args, *DATA_FLAGS, "epochs", "img_size", "frame_size", "batch_size", "seed", "pretrained"
    )
    if args.compile and not cfg.get("compile"):
        cfg.compile = True
    if args.amp:
        enable_amp(cfg)
    if args.auto_scale_lr:
        cfg.merge_from_dict({"auto_scale_lr.enable": True})
    apis.train(cfg, args.work_dir, args.resume, on_start=lambda work_dir: setattr(args, "started_in", work_dir))


def run_test(args: Namespace) -> dict[str, float]:
    apis = import_apis(args)
    if args.checkpoint is None and not _is_trained_model(args.config):
        raise InputError("is not a checkpoint, a work dir or an export; the usage is test [CONFIG] MODEL", args.config)
    cfg = load_config_from_args(args, *DATA_FLAGS, "frame_size", is_model=args.checkpoint is None)
    flags = "work_dir", "show_dir", "img_size", "batch_size", "split", "compare", "robustness", "max_dets"
    return apis.test(cfg, args.checkpoint or args.config, **{flag: getattr(args, flag) for flag in flags})


def run_profile(args: Namespace) -> dict[str, float]:
    apis = import_apis(args)
    cfg = load_config_from_args(args, "img_size", is_model=_is_trained_model(args.config))
    cost = apis.profile(cfg, args.latency)
    print(f"{cost['params'] / 1e6:.3f} M parameters, {cost['gmacs']:.3f} GMACs at {cfg.img_size} x {cfg.img_size}")
    if args.latency:
        print(f"{cost['latency_ms']:.1f} ms from a padded pair to its boxes")
    return cost


def run_demo(args: Namespace) -> None:
    apis = import_apis(args)
    apis.demo(args.work_dir)
