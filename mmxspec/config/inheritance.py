"""The data settings that `test` and `train --pretrained` take from a trained model."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmxspec.config.loading import OVERRIDES_KEY, read_config_file
from mmxspec.config.resolution import set_shared
from mmxspec.config.validation import SPLIT_KEYS
from mmxspec.patches.config_paths import CONFIG_DIR
from mmxspec_core.dataset_readers.training_split import find_training_split
from mmxspec_core.imaging.registration import load_homography
from mmxspec_core.inference.model_spec import ModelSpec
from mmxspec_core.utils.errors import InputError


def is_overridden(cfg: Config, key: str) -> bool:
    """Whether a flag, an option or the caller's code has set a top-level key, rather than the config file."""
    if key in cfg.get(OVERRIDES_KEY, ()):
        return True
    path = Path(cfg.filename or "")
    return not path.is_file() or cfg.get(key) != read_config_file(path).get(key)


def _find_training_data_settings(cfg: Config, spec: ModelSpec) -> dict[str, Any] | None:
    """Return the model's split settings if `cfg` reads the model's training data, even after a move. Else None."""
    stored = spec.training_data
    settings = {key: getattr(stored, key) for key in SPLIT_KEYS}
    if not cfg.get("data_root"):
        return None
    if str(Path(cfg.data_root).expanduser().resolve()) == stored.data_root:
        return settings
    if not (spec.homography or any(settings.values())):  # Nothing depends on the answer.
        return None
    split = find_training_split(stored, str(cfg.data_root), cfg)
    return split.settings if split else None


def _fill_unset_keys(cfg: Config, values: dict[str, Any]) -> dict[str, Any]:
    """Set the keys that have no value, unless an option set them to None. Return those that were set."""
    filled = {
        key: value
        for key, value in values.items()
        if value is not None and cfg.get(key) is None and key not in cfg.get(OVERRIDES_KEY, ())
    }
    cfg.update(filled)
    return filled


def inherit_data_settings(cfg: Config, spec: ModelSpec, path: object) -> dict[str, Any]:
    """Fill in what `cfg` leaves unset, and return those settings.

    The frame size and the thermal range belong to the model; the splits and the homography, to its training data.
    """
    inherited = _fill_unset_keys(cfg, dict(thermal_range=spec.thermal_range, frame_size=spec.frame_size))
    split_settings = _find_training_data_settings(cfg, spec)
    if split_settings is not None:
        inherited |= _fill_unset_keys(cfg, dict(split_settings, homography=spec.homography and "stored"))
    elif spec.homography and cfg.get("homography") is None and "homography" not in cfg.get(OVERRIDES_KEY, ()):
        advice = "say whether these pairs need it, with --homography stored, --homography none or another file"
        raise InputError(f"was trained on pairs aligned by a homography; {advice}", path)
    cfg.homography = load_homography(cfg.get("homography"), spec.homography)
    return inherited


def inherit_training_settings(cfg: Config, spec: ModelSpec, path: object) -> list[str]:
    """As `inherit_data_settings`, and `img_size` too unless the user chose one. Return a message if any changed."""
    inherited = inherit_data_settings(cfg, spec, path)
    if cfg.get("img_size") != spec.img_size and not is_overridden(cfg, "img_size"):
        default_size = Config.fromfile(CONFIG_DIR / "_base_/datasets/pairs.py").img_size
        if cfg.get("img_size") == default_size:
            set_shared(cfg, "img_size", spec.img_size)
            inherited["img_size"] = spec.img_size
    changes = [f"{key}={value}" for key, value in inherited.items() if value != "auto"]
    return [f"Inherited from {path}: {', '.join(changes)}"] if changes else []
