"""Make `_base_ = 'mmyolo::...'` work, and `'mmxspec::...'` with it.

MMEngine finds another package's configs through `pkg_resources`, which setuptools no longer has, and only for the
packages on its own list.
"""

from importlib.util import find_spec
from pathlib import Path

from mmengine.config import config as config_module

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, beside it in a checkout.
CONFIG_DIR = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
PROJECTS_DIR = _PACKAGE.with_name("mmxspec_projects" if CONFIG_DIR.parent == _PACKAGE else "projects")
_PREFIX = "mmxspec::"
_upstream_get_cfg_path = config_module.Config._get_cfg_path


def _get_installed_path(package: str) -> str:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"{package} is not installed")
    return str(Path(spec.origin).parent)


def _get_cfg_path(cfg_path: str, filename: str) -> tuple[str, str | None]:
    if cfg_path.startswith(_PREFIX):
        return str(CONFIG_DIR / cfg_path.removeprefix(_PREFIX)), None
    return _upstream_get_cfg_path(cfg_path, filename)


def patch_config_paths() -> None:
    config_module.is_installed = lambda package: find_spec(package) is not None
    config_module.get_installed_path = _get_installed_path
    config_module.Config._get_cfg_path = staticmethod(_get_cfg_path)
