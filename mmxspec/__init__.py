"""Visible + infrared object detection. Importing the package registers every component with MMEngine."""

from mmxspec_core.utils.garbage_collection import pause_garbage_collection

with pause_garbage_collection():
    from mmxspec.patches import apply_patches

    apply_patches()  # MMDetection cannot be imported before this.

    from mmxspec import datasets, deploy, engine, evaluation, models

__all__ = ["datasets", "deploy", "engine", "evaluation", "models"]
