"""Joining the process group of a distributed run."""

from mmengine.config import Config
from mmengine.dist import init_dist, is_distributed

from mmxspec.engine.machine import select_device
from mmxspec.patches.cpu_launch import skip_gpu_selection
from mmxspec_core.utils.errors import InputError


def start_distributed(cfg: Config) -> None:
    launcher, dist_cfg = cfg.get("launcher", "none"), cfg.get("env_cfg", {}).get("dist_cfg", {})
    if launcher == "none" or is_distributed():
        return
    device = select_device(cfg.get("device"))
    if device.index is not None:
        raise InputError(f"device={device}: the launcher assigns a GPU to each rank; use CUDA_VISIBLE_DEVICES instead")
    if device.type == "cpu":
        with skip_gpu_selection():
            init_dist(launcher, **{**dist_cfg, "backend": "gloo"})
    else:
        init_dist(launcher, **dist_cfg)
