"""Optional packages, imported with their telemetry off."""

import os
import sys
from functools import cache
from importlib import import_module
from typing import Any

from mmxspec_core.utils.errors import InputError


def import_optional(package: str, extra: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # OpenVINO and NNCF fall back to stubs of their own when this cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        module = import_module(package)
    except ImportError as error:
        if package == "onnxruntime" and sys.version_info >= (3, 15):
            raise InputError(
                "ONNX files are checked and run by onnxruntime, which has no build for Python "
                f"{sys.version_info[0]}.{sys.version_info[1]}; use Python 3.14, or export with --format openvino"
            ) from error
        raise InputError(f'this needs {package}; in the mmxspec checkout, run: pip install ".[{extra}]"') from error
    if package == "onnxruntime":
        module.disable_telemetry_events()  # The variable has no effect if the caller imported onnxruntime first.
    return module


@cache
def get_openvino_core() -> Any:
    """Return the one OpenVINO core of the process.

    Each core installs its own signal stack and restores the previous one when it is destroyed. If two are destroyed
    out of order, the process is left with a freed stack, and the next signal crashes it.
    """
    core = import_optional("openvino", "openvino").Core()
    core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")  # This loads the plugin, before NNCF makes cores of its own.
    return core
