"""Patches to the upstream OpenMMLab wheels, applied in memory. Each module gives its reason."""

from mmxspec.patches.config_paths import patch_config_paths
from mmxspec.patches.environment import patch_collect_env
from mmxspec.patches.find_loader import patch_find_loader
from mmxspec.patches.mmcv_ops import supply_mmcv_ops
from mmxspec.patches.registry_fallback import patch_registry_fallback
from mmxspec.patches.runner_type import patch_runner_from_cfg
from mmxspec.patches.worker_errors import patch_worker_errors


def apply_patches() -> None:
    supply_mmcv_ops()
    patch_find_loader()
    patch_config_paths()
    patch_collect_env()
    patch_registry_fallback()
    patch_runner_from_cfg()
    patch_worker_errors()
