"""Initializing a model from an Ultralytics YOLO11 file, an mmxspec checkpoint or an MMDetection checkpoint."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from mmxspec.checkpoint.format import load_file, read_checkpoint
from mmxspec.checkpoint.model_spec import get_model_spec
from mmxspec.checkpoint.safe_unpickle import PickleStub, load_with_stubs
from mmxspec.checkpoint.ultralytics_names import to_ultralytics_name
from mmxspec.models.backbones.stem import STEM_CHANNELS, adapt_stem_weight
from mmxspec_core.inference.model_spec import ModelSpec
from mmxspec_core.utils.errors import InputError

_STEM = "backbone.stem.conv.weight"
_CLASS_PREDICTOR = re.compile(r"bbox_head\.head_module\.cls_preds\.\d\.4\.(weight|bias)")
_P3_CLASS_WEIGHT = "bbox_head.head_module.cls_preds.0.4.weight"
_STREAM_PREFIX = re.compile(r"^backbone\.(visible|infrared)\.")


def _to_single_stream_name(name: str) -> str:
    return _STREAM_PREFIX.sub("backbone.", name)


def _read_ultralytics_module(module: PickleStub) -> tuple[dict[str, Any], Sequence[str]]:
    # Ultralytics stores the constant bin indices as a weight.
    weights = {name: tensor for name, tensor in module.iter_tensors() if ".dfl." not in name}
    names = module.get_attribute("names") or ()
    return weights, [names[label] for label in range(len(names))]


def _read_state_dict(content: dict[str, Any]) -> tuple[dict[str, Any], Sequence[str]]:
    weights = {name.removeprefix("module."): value for name, value in content.get("state_dict", content).items()}
    return weights, content.get("meta", {}).get("dataset_meta", {}).get("classes", ())


def _is_stem_for_other_modality(name: str, weight: Tensor, target: Tensor) -> bool:
    if not name.startswith("backbone.") or weight.ndim != 4 or weight.shape == target.shape:
        return False
    has_same_kernels = len(weight) == len(target) and weight.shape[2:] == target.shape[2:]
    return has_same_kernels and weight.shape[1] in STEM_CHANNELS and target.shape[1] in STEM_CHANNELS


class Pretrained:
    """The weights in a file, their class names if it has them, and their `spec` if mmxspec wrote it."""

    def __init__(self, path: str | Path) -> None:
        self.path = path
        content = load_file(path, load_with_stubs)
        modules = [content[key] for key in ("ema", "model") if isinstance(content.get(key), PickleStub)]
        self.from_ultralytics = bool(modules)
        self.spec: ModelSpec | None = None
        try:
            if modules:
                weights, names = _read_ultralytics_module(modules[0])
            elif "format_version" in content:
                checkpoint = read_checkpoint(path)
                self.spec = get_model_spec(checkpoint, path)
                weights, names = checkpoint["state_dict"], self.spec.classes
            else:
                weights, names = _read_state_dict(content)
            self.classes = [name.casefold() for name in names]
        except (AttributeError, LookupError, TypeError, RecursionError) as error:
            raise InputError("is not a checkpoint of Ultralytics, MMDetection or mmxspec", path) from error
        self.weights = {name: tensor for name, tensor in weights.items() if isinstance(tensor, Tensor)}

    @property
    def class_channels(self) -> int | None:
        """The channel count of YOLO11's class branch, which depends on the class count that it was built for."""
        for name in _P3_CLASS_WEIGHT, to_ultralytics_name(_P3_CLASS_WEIGHT):
            if name in self.weights:
                return self.weights[name].shape[1]
        return None

    def _make_size_error(self, difference: str) -> InputError:
        return InputError(f"is a model of another size ({difference}); set model.arch to the file's", self.path)

    def _rename_ultralytics_weights(self, state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        model_names = {}
        for name in map(_to_single_stream_name, state_dict):
            source_name = to_ultralytics_name(name)
            if source_name is not None:
                model_names[source_name] = name
        unmatched = model_names.keys() ^ self.weights.keys()
        if unmatched:
            raise InputError(
                f"is not a YOLO11 detector of this model's size ({len(unmatched)} tensors are in only one of them, "
                f"such as {min(unmatched)}); set model.arch to the file's",
                self.path,
            )
        weights = {name: self.weights[source_name] for source_name, name in model_names.items()}
        if weights[_STEM].shape[1] == 3:
            weights[_STEM] = weights[_STEM].flip(1)  # It was trained on RGB.
        return weights

    def _copy_backbone_to_streams(self, weights: dict[str, Tensor], state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the file's single backbone under the names of both streams, if the model has two."""
        stream_names = [name for name in state_dict if _STREAM_PREFIX.match(name)]
        if not stream_names and any(map(_STREAM_PREFIX.match, weights)):
            raise InputError(
                "the checkpoint has a TwoStreamBackbone, but the model has a single stream; "
                "pass a single-stream checkpoint to --pretrained",
                self.path,
            )
        copies = {}
        for name in stream_names:
            if _to_single_stream_name(name) in weights:
                copies[name] = weights[_to_single_stream_name(name)]
        return copies

    def load_into(self, model: nn.Module, classes: Sequence[str]) -> str:
        """Load the matching tensors, adapt the stem and the class rows, and return a report."""
        state_dict = model.state_dict()
        weights = self._rename_ultralytics_weights(state_dict) if self.from_ultralytics else self.weights
        stream_weights = self._copy_backbone_to_streams(weights, state_dict)
        weights = weights | stream_weights
        # The neck of a two-stream model may have more input channels.
        required_prefixes = ("backbone.",) if stream_weights else ("backbone.", "neck.")
        frozen_names = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
        source_rows = {}
        for row, class_name in enumerate(classes):
            if class_name.casefold() in self.classes:
                source_rows[row] = self.classes.index(class_name.casefold())

        loaded, adaptations = {}, []
        for name, target in state_dict.items():
            if name not in weights:
                continue
            source = weight = weights[name].to(target)
            if _is_stem_for_other_modality(name, source, target):
                is_infrared_stream = name.startswith("backbone.infrared.")
                weight = adapt_stem_weight(source, target.shape[1], name in frozen_names, is_infrared_stream)
                stem = "the infrared stream's stem" if is_infrared_stream else "the stem"
                adaptations.append(f"{stem} from {source.shape[1]} to {target.shape[1]} channels")
            elif _CLASS_PREDICTOR.fullmatch(name) and source.shape[1:] == target.shape[1:]:
                weight = target.clone()
                weight[list(source_rows)] = source[list(source_rows.values())]
            if weight.shape == target.shape:
                loaded[name] = weight
            elif name.startswith(required_prefixes):
                raise self._make_size_error(f"{name} has shape {tuple(weight.shape)}, expected {tuple(target.shape)}")
        if not loaded:
            raise InputError("none of its weights fit this model", self.path)
        if _STEM in loaded and any(name.startswith("backbone.") for name in state_dict.keys() ^ weights.keys()):
            raise self._make_size_error("its depth differs")
        model.load_state_dict(loaded, strict=False)

        kept_classes = [classes[row] for row in source_rows]
        if kept_classes:
            adaptations.append(f"kept the classes {', '.join(kept_classes)}")
        if self.from_ultralytics and weights[_STEM].shape[1] == 4:
            adaptations.append("read its four channels as B, G, R, infrared")
        not_loaded = [f"class {name}" for name in classes if name not in kept_classes]
        tensor_counts = Counter(".".join(name.split(".")[:2]) for name in state_dict if name not in loaded)
        not_loaded += [f"{module} ({count} tensors)" for module, count in tensor_counts.items()]
        return (
            f"Loaded {len(loaded)} of {len(state_dict)} tensors from {self.path}\n"
            f"  adapted: {'; '.join(adaptations) or 'nothing'}\n  left new: {', '.join(not_loaded) or 'nothing'}"
        )
