import warnings

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from mmxspec_core.formats.boxes import Box
from mmxspec_core.visualization.comparison import draw_comparison
from mmxspec_core.visualization.pairs import draw_pair
from mmxspec_core.visualization.plots import plot_box_sizes
from mmxspec_core.visualization.text import UNICODE_FONT_PATH, draw_text


def draw_caption(caption):
    return draw_pair(np.zeros((48, 64, 4), np.uint8), np.array([[2, 20, 40, 40]]), [0], [caption])


def crop_glyph(mask):
    image = Image.fromarray(mask)
    return np.asarray(image.crop(image.getbbox()).resize((24, 24))).ravel()


def test_each_name_has_its_own_caption():
    names = "??", "行人", "汽车", "ひと", "사람", "άν", "че", "a\udcff"
    assert len({draw_caption(name).tobytes() for name in names}) == len(names)


@pytest.mark.parametrize("character", "车ひ사")
def test_glyph_matches_freetype(character):
    actual, expected = np.zeros((100, 100, 3), np.uint8), Image.new("L", (100, 100))
    draw_text(actual, character, (10, 75), (255, 255, 255), scale=4)
    ImageDraw.Draw(expected).text((10, 10), character, 255, ImageFont.truetype(UNICODE_FONT_PATH, 56))
    assert np.corrcoef(crop_glyph(actual[..., 0]), crop_glyph(np.asarray(expected)))[0, 1] > 0.8


def test_plot_has_a_glyph_for_each_character(tmp_path):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph .* missing")
        plot_box_sizes({"行人": [(10, 20)], "사람\x1b": [(30, 20)]}, tmp_path / "sizes.png")


@pytest.mark.parametrize("shape, expected_shape", [((100, 33000), (30, 960)), ((33000, 100), (16408, 25))])
def test_comparison_of_a_narrow_image_has_a_bounded_size(shape, expected_shape):
    image = draw_comparison(np.zeros((*shape, 4), np.uint8), [Box("car", (0, 0, 50, 50))], [], ["car"])
    assert image.shape[:2] == expected_shape
