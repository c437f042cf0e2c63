"""Export format 1: the file names, the tensor names and the metadata."""

import json
from pathlib import Path
from typing import Any, Literal

import msgspec

from mmxspec_core.imaging.padding import PAD_VALUE, check_img_size, compute_padded_shape
from mmxspec_core.inference.model_spec import Modality, ModelSpec
from mmxspec_core.inference.postprocessing import drop_unsupported_keys
from mmxspec_core.utils.errors import ConfigError, InputError
from mmxspec_core.utils.run_paths import contains_run

METADATA_KEY = "mmxspec"
FORMAT_VERSION = 1
INPUT_NAME = "pairs"
OUTPUT_NAMES = ("boxes", "scores")
SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}


class ExportMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The JSON document in an export. `channels` to `pad_value` describe the preprocessing for third-party code."""

    format_version: int = FORMAT_VERSION
    classes: list[str]
    img_size: int
    frame_size: tuple[int, int] | None = None
    channels: tuple[str, ...] = ("blue", "green", "red", "infrared")
    resize: str = "longer side to img_size, rounded; by area when shrinking and bilinearly when growing"
    padding: str = "evenly to the input's shape, the odd pixel at the bottom and right"
    pad_value: int = PAD_VALUE
    thermal_range: Literal["auto"] | tuple[float, float] = "auto"
    homography: dict[str, Any] | None = None
    standalone_modalities: list[Modality] = msgspec.field(default_factory=list, name="cameras_alone")
    test_cfg: dict[str, Any]
    precision: Literal["fp32", "bf16", "int8"] = "fp32"
    dynamic_batch: bool = False
    train_signatures: list[bytes] = []

    @classmethod
    def from_spec(cls, spec: ModelSpec, **fields: Any) -> "ExportMetadata":
        return cls(**{name: getattr(spec, name) for name in _SPEC_FIELDS}, **fields)

    def to_spec(self) -> ModelSpec:
        return ModelSpec(**{name: getattr(self, name) for name in _SPEC_FIELDS})

    def to_json(self) -> str:
        return json.dumps(msgspec.to_builtins(self))

    @property
    def input_shape(self) -> tuple[int, int]:
        return compute_padded_shape(self.img_size, self.frame_size)


_SPEC_FIELDS = [name for name in ExportMetadata.__struct_fields__ if name in ModelSpec.__struct_fields__]


def parse_export_metadata(text: str, path: Path) -> ExportMetadata:
    try:
        document = msgspec.json.decode(text, type=dict[str, Any])
        version = document.get("format_version")
        if version != FORMAT_VERSION:
            raise InputError(f"has export format {version}, but this mmxspec reads {FORMAT_VERSION}; upgrade it", path)
        metadata = msgspec.convert(document, ExportMetadata)
        check_img_size(metadata.img_size)
    except (msgspec.DecodeError, ConfigError) as error:
        raise InputError(f"has invalid metadata ({error})", path) from error
    return msgspec.structs.replace(metadata, test_cfg=drop_unsupported_keys(metadata.test_cfg))


def locate_export(path: str | Path) -> Path | None:
    """Return `path` if it is an export, or the `model.onnx` or `model.xml` in that directory, or else None."""
    path = Path(path).expanduser()
    if path.suffix.lower() in SUFFIXES.values():
        return path
    if contains_run(path):  # A work directory refers to its last checkpoint.
        return None
    candidates = [path / f"model{suffix}" for suffix in SUFFIXES.values()]
    exports = [candidate for candidate in candidates if candidate.is_file()]
    if len(exports) > 1:
        raise InputError("contains both model.onnx and model.xml; pass the path of one", path)
    return exports[0] if exports else None
