"""Finding and reading a config, and applying the command line's settings to it."""

import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from mmxspec.checkpoint.migrations.config import upgrade_config
from mmxspec.config.components import is_component_of
from mmxspec.config.errors import DiskError, wrap_config_errors, wrap_disk_errors
from mmxspec.config.resolution import set_shared
from mmxspec.config.upstream_models import adapt_upstream_model
from mmxspec.config.validation import SHARED_KEYS, check_option_keys, validate_config
from mmxspec.engine.optim import YOLO11OptimWrapper
from mmxspec.patches.config_paths import CONFIG_DIR, PROJECTS_DIR
from mmxspec_core.utils.errors import ConfigError, InputError, summarize_error
from mmxspec_core.utils.text import format_suggestion

OVERRIDES_KEY = "overridden_keys"
"""The top-level key under which a loaded config lists the keys that flags and `--cfg-options` have set."""


def list_shipped_configs() -> dict[str, Path]:
    files = [*(CONFIG_DIR / "xspec").glob("*.py"), *PROJECTS_DIR.glob("*/configs/*.py")]
    return {file.stem: file for file in sorted(files)}


def find_config(name: str | Path) -> Path:
    """Return the file of a path, of a shipped config's name, or of that config's path in a checkout."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped_configs, stem = list_shipped_configs(), path.name.removesuffix(".py")
    is_checkout_path = path.parts[:1] in [("configs",), ("projects",)] and path.parent.name in ("xspec", "configs")
    if stem in shipped_configs and (path.parent == Path() or is_checkout_path):
        return shipped_configs[stem]
    raise ConfigError(f"no such config{format_suggestion(stem, shipped_configs)}", name)


def read_config_file(path: Path) -> Config:
    """Read a config without importing its `custom_imports`. One that an earlier release saved is upgraded."""
    # MMEngine copies the file to a temporary directory. Python finds none that is usable if the disk is full.
    try:
        temporary_directory = tempfile.gettempdir()
    except FileNotFoundError as error:
        raise InputError(f"the disk is full or read-only; free some space, or set TMPDIR ({error.strerror})") from error
    try:
        with wrap_disk_errors(temporary_directory):
            cfg = Config.fromfile(path, import_custom_modules=False)
    except DiskError:
        raise
    except Exception as error:  # The file is Python code, and may raise anything.
        raise ConfigError(summarize_error(error), path) from error
    if cfg.get("runner_type") != "PairRunner":
        raise ConfigError("is not an mmxspec config; inherit a shipped one, or mmxspec::_base_/runtime.py", path)
    upgrade_config(cfg._cfg_dict)
    return cfg


def format_config(settings: dict[str, Any]) -> str:
    """Return Python source for `settings`. MMEngine substitutes `{{ name }}` in any source, so that is escaped."""
    return re.sub(r"\{(?=\{)", r"\\x7b", Config(settings).pretty_text)


def _import_custom_modules(cfg: Config) -> None:
    """Import `custom_imports`, which may name modules in the config's directory or the working directory.

    A directory that a module came from stays on `sys.path`, because spawned workers import the module again.
    """
    candidates = dict.fromkeys([Path(cfg.filename or "").resolve().parent, Path.cwd()])
    directories = [directory for directory in candidates if str(directory) not in sys.path]
    previous_modules = set(sys.modules)
    sys.path.extend(map(str, directories))
    try:
        import_modules_from_strings(**cfg.get("custom_imports") or dict(imports=[]))
    except ImportError as error:
        cause = summarize_error(error.__context__ or error)
        raise ConfigError(f"custom_imports={cfg.custom_imports.get('imports')}: {cause}") from error
    finally:
        files = [getattr(sys.modules[name], "__file__", None) for name in sys.modules.keys() - previous_modules]
        for directory in directories:
            if not any(file and Path(file).is_relative_to(directory) for file in files):
                sys.path.remove(str(directory))


def set_override(cfg: Config, key: str, value: Any) -> None:
    """Set one of `SHARED_KEYS` as its flag does."""
    set_shared(cfg, key, value)
    cfg[OVERRIDES_KEY] = [*cfg.get(OVERRIDES_KEY, ()), key]


def apply_flags(
    cfg: Config,
    *,
    data: str | Path | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    pretrained: str | Path | None = None,
    options: dict[str, Any] | None = None,
    **shared: Any,
) -> None:
    """Apply the flags of the same names to `cfg`, and validate the result.

    Args:
        options: As `--cfg-options`.
        shared: Any of `SHARED_KEYS`.
    """
    if unknown_names := shared.keys() - set(SHARED_KEYS):
        raise TypeError(f"load_config() has no argument {unknown_names.pop()}")
    flags = {
        "data_root": data and str(data),
        "load_from": pretrained and str(pretrained),
        "train_cfg.max_epochs": epochs,
        "train_dataloader.batch_size": batch_size,
        "randomness.seed": seed,
        **shared,
    }
    overrides = (options or {}) | {key: value for key, value in flags.items() if value is not None}
    check_option_keys(cfg, overrides)
    cfg.merge_from_dict({key: value for key, value in overrides.items() if key not in SHARED_KEYS})
    cfg[OVERRIDES_KEY] = [key for key in overrides if key not in SHARED_KEYS]
    _import_custom_modules(cfg)
    for key in filter(SHARED_KEYS.__contains__, overrides):
        set_override(cfg, key, overrides[key])
    adapt_upstream_model(cfg)
    validate_config(cfg)


def enable_amp(cfg: Config) -> None:
    """Apply `--amp`: mixed precision, also where the config or the machine would choose fp32."""
    if not is_component_of(cfg.optim_wrapper, "optim_wrapper", YOLO11OptimWrapper):
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    elif cfg.optim_wrapper.get("precision") not in ("bf16", "fp16"):
        cfg.optim_wrapper.precision = "amp"


def load_config(config: str | Path, **flags: Any) -> Config:
    """Read a config, given as a path or a shipped name, and apply flags to it.

    Args:
        flags: `data`, `epochs`, `batch_size`, `seed`, `pretrained`, `img_size`, `frame_size`, `holdout`, `train_list`,
            `test_list`, `exclude_list`, `thermal_range` and `homography`, as on the command line; and `options`, as
            `--cfg-options`.
    """
    path = find_config(config)
    cfg = read_config_file(path)
    with wrap_config_errors(path):
        apply_flags(cfg, **flags)
    return cfg
