"""MMEngine and mmcv detect compiled ops with `pkgutil.find_loader`, which Python 3.14 removed."""

from importlib.abc import Loader
from importlib.util import find_spec
from types import SimpleNamespace

from mmcv.utils import ext_loader
from mmengine.utils.dl_utils import misc


def find_loader(name: str) -> Loader | None:
    spec = find_spec(name)
    return spec.loader if spec else None


def patch_find_loader() -> None:
    # Only these two modules see the replacement; the standard library is unchanged.
    misc.pkgutil = ext_loader.pkgutil = SimpleNamespace(find_loader=find_loader)
