"""Calibrating a camera pair from matching points, as `mmxspec data align` does."""

from pathlib import Path

from mmxspec_core.imaging.decoding import PairReader, read_visible
from mmxspec_core.imaging.registration import fit_homography
from mmxspec_core.utils.files import stage_outputs, write_json
from mmxspec_core.visualization.pairs import draw_overlay, save_image


def align_cameras(
    visible: str | Path, infrared: str | Path, points: str | Path, out: str | Path, overwrite: bool = False
) -> list[float]:
    """Write `homography.json` and `overlay.png` to `out`, and return each point's reprojection error in pixels."""
    visible_image = read_visible(visible)
    infrared_image = PairReader().read_infrared(infrared)
    visible_size = visible_image.shape[1], visible_image.shape[0]
    infrared_size = infrared_image.shape[1], infrared_image.shape[0]
    homography, reprojection_errors = fit_homography(points, visible_size, infrared_size)
    pair = PairReader(homography=homography.to_dict()).join(visible_image, infrared_image, infrared)
    with stage_outputs(Path(out), overwrite, [visible, infrared, points]) as directory:
        write_json(homography.to_dict(), directory / "homography.json", indent=2)
        save_image(draw_overlay(pair), directory / "overlay.png")
    return reprojection_errors.tolist()
