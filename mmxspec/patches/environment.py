"""Log the environment without running a C compiler, which mmxspec does not need.

MMEngine's `collect_env` raises on Windows without Visual C++, and prints a shell error on Linux without gcc.
"""

import sys

import cv2
import mmengine
import torch
import torchvision
from mmengine.runner import runner


def collect_env() -> dict[str, object]:
    gpu_names = {f"GPU {index}": torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())}
    return {
        "sys.platform": sys.platform,
        "Python": sys.version.replace("\n", ""),
        "CUDA available": torch.cuda.is_available(),
        **gpu_names,
        "PyTorch": torch.__version__,
        "PyTorch compiling details": torch.__config__.show(),
        "TorchVision": torchvision.__version__,
        "OpenCV": cv2.__version__,
        "MMEngine": mmengine.__version__,
    }


def patch_collect_env() -> None:
    runner.collect_env = collect_env
