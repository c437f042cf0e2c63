"""Time mmxspec beside Ultralytics' 4-channel YOLO11n and pycocotools, on the same pairs, sizes, batch and cores.

A speed-up is the peer's time over ours. The method is in docs/performance.md.
"""

import argparse
import json
import platform
import re
import sys
import tempfile
import warnings
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.harness import Measurements

_DEFAULT_BENCHMARKS = ["training", "prediction", "scoring", "loading"]


class StreamingMeasurements(Measurements):
    """Prints each row when it is added, so that an interrupted run keeps its results."""

    _printed_row_count = 0

    def add(self, name: str, values: list[float], unit: str, **details: Any) -> None:
        super().add(name, values, unit, **details)
        self.print_new_rows()

    def print_new_rows(self) -> None:
        for name, row in list(self.rows.items())[self._printed_row_count :]:
            summary = "{median:8.2f} {unit} ({min:.2f} to {max:.2f})".format(**row)
            details = (f"  {key} {value:.2f}" for key, value in list(row.items())[4:] if key != "counted")
            print(f"{name:48}{summary}{''.join(details)}{'  <- counted' if 'counted' in row else ''}", flush=True)
        self._printed_row_count = len(self.rows)


def describe_hardware() -> str:
    import torch

    from mmxspec.engine.machine import choose_precision
    from mmxspec_core.utils.limits import count_usable_cores

    device, cpus = torch.device("cuda" if torch.cuda.is_available() else "cpu"), Path("/proc/cpuinfo")
    cpu_names = re.findall(r"model name\s*: (.*)", cpus.read_text() if cpus.exists() else "") or [platform.machine()]
    gpu = f"{torch.cuda.get_device_name()}, " if device.type == "cuda" else ""
    precision = str(choose_precision("auto", device)).removeprefix("torch.")
    return (
        f"{gpu}{count_usable_cores()} cores of {cpu_names[0]} ({torch.backends.cpu.get_cpu_capability()}), "
        f"torch {torch.__version__}, ultralytics {version('ultralytics')}; we train in {precision}"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, metavar="PATH", type=lambda text: str(Path(text).resolve()))
    parser.add_argument("--only", nargs="+", choices=[*_DEFAULT_BENCHMARKS, "commands"], default=_DEFAULT_BENCHMARKS)
    parser.add_argument("--checkpoint", help="predict with this model, and count only back ends within 0.5 AP of it")
    parser.add_argument("--config", default="yolov11_tard_sscf_flir", help="the model that predicts")
    parser.add_argument("--compile", action="store_true", help="also run both sides under torch.compile")
    parser.add_argument(
        "--trainers",
        nargs="+",
        metavar="NAME",
        help="train only these, such as peer or 'tard_sscf compiled'; omits the training speed-ups",
    )
    parser.add_argument("--img-size", type=int, help="replaces the default sizes")
    parser.add_argument("--batch-size", type=int, help="replaces the default batch sizes")
    parser.add_argument("--batches", type=int, help="per epoch")
    parser.add_argument("--epochs", type=int, default=2, help="timed epochs in each round")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each trainer, and of pycocotools")
    parser.add_argument("--json", action="store_true")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    measurements = Measurements() if args.json else StreamingMeasurements()
    warnings.simplefilter("ignore")
    from mmxspec_core.utils.errors import InputError

    try:
        with tempfile.TemporaryDirectory() as temporary_directory:
            for name in args.only:
                import_module(f"benchmarks.{name}").run_benchmark(args, Path(temporary_directory), measurements)
                if isinstance(measurements, StreamingMeasurements):
                    measurements.print_new_rows()  # Rows that a subprocess measured bypass `add`.
    except InputError as error:
        sys.exit(f"benchmark: error: {error}")
    if args.json:
        print(json.dumps(dict(hardware=describe_hardware(), speedup=measurements.speedup, rows=measurements.rows)))
        return
    print(describe_hardware())
    for key, ratio in measurements.speedup.items():
        print(f"speed-up, {key:38}{ratio:8.2f}")


if __name__ == "__main__":
    main()
