"""Drawing each word's best regions as Gaussian masks on the photo (Wen et al., Figure 5)."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from paracap.data_shards.common.files import replacing
from paracap.trainer.evaluation.output_files import PICTURE_MARK, picture_format

BEST_REGIONS = 3
PANEL_SIDE, COLUMNS, LINE, GAP = 180, 5, 26, 6
TINT = np.array([150, 205, 255])

Floats = NDArray[np.float32]


def best_regions(weights: Floats) -> tuple[NDArray[np.int64], Floats]:
    """Pick the three largest of a word's weights, [regions], and normalise them to sum to 1."""
    best = np.argsort(-weights, kind="stable")[:BEST_REGIONS]
    return best, weights[best] / weights[best].sum()


def gaussian_mask(weights: Floats, boxes: Floats, size: tuple[int, int]) -> Floats:
    """Return [height, width]: a Gaussian on each best region, with its box's sides as sigmas."""
    best, shares = best_regions(weights)
    centres, sigmas = (boxes[best, :2] + boxes[best, 2:]) / 2, boxes[best, 2:] - boxes[best, :2]
    across, down = (
        np.exp(
            -(((np.arange(length) + 0.5 - centres[:, [axis]]) / sigmas[:, [axis]].clip(1e-3)) ** 2)
            / 2
        )
        for axis, length in enumerate(size)
    )
    return np.einsum("r,ry,rx->yx", shares, down, across).astype(np.float32)


def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Load matplotlib's font, which covers far more scripts than Pillow's own."""
    package = importlib.util.find_spec("matplotlib")
    path = (
        Path(package.origin or "").parent / "mpl-data/fonts/ttf/DejaVuSans.ttf" if package else None
    )
    return ImageFont.truetype(path, 16) if path and path.is_file() else ImageFont.load_default(16)


def draw_words(
    photo: Image.Image, unit_boxes: Floats, words: Sequence[str], weights: Floats, title: str
) -> Image.Image:
    """Draw a panel for each word. `unit_boxes` are in fractions of the photo's size."""
    width, height = (max(round(PANEL_SIDE * side / max(photo.size)), 1) for side in photo.size)
    pixels = np.asarray(photo.resize((width, height)), np.float32)
    boxes = unit_boxes * np.array([width, height] * 2, np.float32)
    rows = -(-len(words) // COLUMNS)
    cell = (PANEL_SIDE + GAP, height + LINE + GAP)
    sheet = Image.new("RGB", (COLUMNS * cell[0] + GAP, LINE + rows * cell[1] + GAP), "white")
    pen, font = ImageDraw.Draw(sheet), _font()
    pen.text((GAP, GAP), title, "#555555", font)
    for number, (word, row) in enumerate(zip(words, weights, strict=True)):
        mask = gaussian_mask(row, boxes, (width, height))
        # The Gaussians are wide, so their range in the picture is stretched to show the peak.
        light = ((mask - mask.min()) / max(float(np.ptp(mask)), 1e-6))[:, :, None] ** 2
        lit = (0.15 + 0.6 * light) * pixels + 0.25 * light * TINT
        left, top = GAP + number % COLUMNS * cell[0], GAP + LINE + number // COLUMNS * cell[1]
        sheet.paste(Image.fromarray(lit.astype(np.uint8)), (left, top + LINE))
        pen.text((left, top + 4), word, "black", font)
    return sheet


def save_picture(picture: Image.Image, path: Path) -> None:
    """Save a picture with Paracap's mark. Each format reads one keyword and ignores the rest."""
    text, mark = PngInfo(), PICTURE_MARK.encode()
    text.add_text("Software", PICTURE_MARK)
    with replacing(path) as temporary:
        picture.save(temporary, picture_format(path), pnginfo=text, comment=mark, creator=mark)
