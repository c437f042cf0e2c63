"""The checkpoint format: tensors and plain data only, so that opening a file runs no code."""

import zipfile
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmxspec.checkpoint.local_paths import remove_local_paths, restore_paths_from_work_dir
from mmxspec.checkpoint.migrations.run import FORMAT_VERSION, upgrade_checkpoint
from mmxspec.models.detectors.pair_detector import TRAINING_ONLY
from mmxspec_core.utils.errors import InputError, summarize_error
from mmxspec_core.utils.files import write_bytes

Checkpoint = dict[str, Any]
_SECTION_TYPES = dict(format_version=int, classes=list, config=dict, meta=dict, state_dict=dict)


class DamagedCheckpointError(InputError):
    """The file cannot be opened at all."""


def to_plain_data(value: Any) -> Any:
    """Convert `value` to the types that `torch.load(weights_only=True)` accepts. Any other object becomes a string.

    No method of `value` is called: a pickle can replace those, to pass validation and then return other content.
    """
    if isinstance(value, Tensor):
        return Tensor.detach(value).cpu()
    if isinstance(value, dict):
        return {key: to_plain_data(item) for key, item in dict.items(value)}
    if isinstance(value, list | tuple):
        items = [to_plain_data(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value if type(value) in (bool, int, float, str, type(None)) else str(value)


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    content = {"format_version": FORMAT_VERSION, **to_plain_data(checkpoint)}
    for section in content.keys() & {"config", "meta"}:
        content[section] = remove_local_paths(content[section])
    buffer = BytesIO()  # Writing to a file itself, PyTorch would hide a full disk behind a RuntimeError.
    torch.save(content, buffer)
    with buffer.getbuffer() as view:
        write_bytes(view, path, durable=True)


def load_file(path: str | Path, load: Callable[[str | Path], Any]) -> dict[str, Any]:
    """Return the dict that `load` reads from `path`, after verifying the file's checksums and format version."""
    if not Path(path).is_file():
        raise DamagedCheckpointError("no such checkpoint", path)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:  # PyTorch skips the checksums, and would load flipped bits.
                if member := archive.testzip():
                    raise ValueError(f"the checksum of {member} is wrong")
        content = load(path)
    except Exception as error:  # A damaged zip or pickle can raise nearly anything.
        raise DamagedCheckpointError("is damaged, or is not a checkpoint of tensors and plain data", path) from error
    if not isinstance(content, dict):
        raise InputError(f"is not a checkpoint: it holds a {type(content).__name__}, expected a dict", path)
    version = content.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSION:
        raise InputError(f"has checkpoint format {version}, but this mmxspec reads 1 to {FORMAT_VERSION}", path)
    return content


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read a checkpoint that mmxspec wrote, upgraded to the current format, with the paths of its run."""
    checkpoint = load_file(path, lambda file: to_plain_data(torch.load(file, map_location="cpu", weights_only=True)))
    has_sections = all(isinstance(checkpoint.get(key), expected) for key, expected in _SECTION_TYPES.items())
    if not (has_sections and all(isinstance(name, str) for name in checkpoint["classes"])):
        raise InputError("is not a checkpoint written by mmxspec; it may work with `train --pretrained`", path)
    try:
        upgrade_checkpoint(checkpoint)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"has an invalid config or training state ({summarize_error(error)})", path) from error
    restore_paths_from_work_dir(checkpoint, Path(path).resolve().parent)
    return checkpoint


def select_model_weights(model: nn.Module, checkpoint: Checkpoint, path: object) -> dict[str, Tensor]:
    """Return the checkpoint's weights, which must match `model` exactly, except that it may lack the losses'."""
    expected = model.state_dict()
    weights = {
        name: tensor
        for name, tensor in checkpoint["state_dict"].items()
        if name in expected or not str(name).startswith(TRAINING_ONLY)
    }
    mismatched = [name for name in expected if getattr(weights.get(name), "shape", None) != expected[name].shape]
    mismatched += [name for name in weights if name not in expected]
    if mismatched:
        raise InputError(
            f"was trained as another model than the config describes ({len(mismatched)} tensors differ, "
            f"such as {mismatched[0]}); use the config saved in its work dir",
            path,
        )
    return weights
