"""`Runner.from_cfg` ignores `runner_type`, so it would build a plain runner from a config that needs `PairRunner`."""

from typing import Any

from mmengine.registry import RUNNERS
from mmengine.runner import Runner

_from_cfg = Runner.from_cfg.__func__


def _from_cfg_with_runner_type(cls: type, cfg: Any) -> Runner:
    if cls is Runner and cfg.get("runner_type") == "PairRunner":
        return RUNNERS.get("PairRunner").from_cfg(cfg)
    return _from_cfg(cls, cfg)


def patch_runner_from_cfg() -> None:
    Runner.from_cfg = classmethod(_from_cfg_with_runner_type)
