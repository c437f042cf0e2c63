"""Plotting what TARD, SSCF and the realignment compute."""

from pathlib import Path

import torch

from mmxspec.apis.inferencer import PairInferencer
from mmxspec.models import SSCF, BlankNoise, Realign, TARDDataPreprocessor
from mmxspec.visualization.internals import Viewport, plot_fusion, plot_realignment, plot_retinex
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import stage_outputs


def _find_blanked_modalities(blank: object, pairs: torch.Tensor) -> list[str]:
    if not isinstance(blank, BlankNoise):
        return []
    is_noise = blank.noisy_channels(pairs)[0]
    return [modality for modality, channel in (("visible", 0), ("infrared", 3)) if is_noise[channel]]


@torch.no_grad()
def explain(
    inferencer: PairInferencer, visible: str | Path, infrared: str | Path, out: str | Path, overwrite: bool = False
) -> list[Path]:
    """Write `tard.png`, `sscf.png` and `realign.png` to the directory `out`, each if the model has that module.

    Args:
        overwrite: Replace existing files that have other content. By default they raise `InputError`.
    """
    model = inferencer.model
    preprocessor, neck = model.data_preprocessor, getattr(model, "neck", None)
    realign = getattr(preprocessor, "realign", None)
    if not (isinstance(preprocessor, TARDDataPreprocessor) or isinstance(neck, SSCF) or isinstance(realign, Realign)):
        raise InputError("has no TARD, SSCF or Realign module, so there is nothing to plot", inferencer.path)
    batch = preprocessor.cast_data(inferencer.collate_pairs([inferencer.reader(visible, infrared)]))
    pairs = batch["inputs"]
    height, width = pairs.shape[2:]
    top, bottom, left, right = batch["data_samples"][0].pad_param.tolist()
    viewport = Viewport(left / width, 1 - right / width, 1 - bottom / height, top / height)
    images, paths = preprocessor.scale(pairs), []
    with stage_outputs(Path(out), overwrite, [visible, infrared]) as directory:
        if isinstance(preprocessor, TARDDataPreprocessor):
            paths.append(directory / "tard.png")
            plot_retinex(images, preprocessor.tard.decompose(images), viewport, paths[-1])
        if isinstance(neck, SSCF):
            paths.append(directory / "sscf.png")
            feats = model.backbone(preprocessor.prepare(pairs)["inputs"])
            plot_fusion(images, neck.fuse(feats), viewport, paths[-1])
        if isinstance(realign, Realign):
            paths.append(directory / "realign.png")
            plot_realignment(pairs, realign, _find_blanked_modalities(preprocessor.blank, pairs), viewport, paths[-1])
    return [Path(out, path.name) for path in paths]
