"""Each word's best regions as Gaussian masks on the photo (Wen et al., Figure 5)."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import replacing

BEST_REGIONS = 3
PANEL_SIDE, COLUMNS, LINE, GAP = 180, 5, 26, 6
TINT = np.array([150, 205, 255])

Floats = NDArray[np.float32]


def best_regions(weights: Floats) -> tuple[NDArray[np.int64], Floats]:
    """The three best of a word's weights, [regions], made to add up to 1."""
    best = np.argsort(-weights, kind="stable")[:BEST_REGIONS]
    return best, weights[best] / weights[best].sum()


def gaussian_mask(weights: Floats, boxes: Floats, size: tuple[int, int]) -> Floats:
    """[height, width]. A region's bell has its box's centre, and its width and height as sigma."""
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
    """matplotlib's font has far more scripts than Pillow's own, and needs no import."""
    package = importlib.util.find_spec("matplotlib")
    path = (
        Path(package.origin or "").parent / "mpl-data/fonts/ttf/DejaVuSans.ttf" if package else None
    )
    return ImageFont.truetype(path, 16) if path and path.is_file() else ImageFont.load_default(16)


def draw_words(
    photo: Image.Image, unit_boxes: Floats, words: Sequence[str], weights: Floats, title: str
) -> Image.Image:
    """A panel for each word. `unit_boxes` are in shares of the photo's width and height."""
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
        # The bells are wide, so their range within the picture is stretched to show the peak.
        light = ((mask - mask.min()) / max(float(np.ptp(mask)), 1e-6))[:, :, None] ** 2
        lit = (0.15 + 0.6 * light) * pixels + 0.25 * light * TINT
        left, top = GAP + number % COLUMNS * cell[0], GAP + LINE + number // COLUMNS * cell[1]
        sheet.paste(Image.fromarray(lit.astype(np.uint8)), (left, top + LINE))
        pen.text((left, top + 4), word, "black", font)
    return sheet


def picture_format(path: Path) -> str:
    kind = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".pdf": "pdf"}.get(path.suffix.lower())
    if kind is None:
        raise UserError(f"{path} must end in .png, .jpg or .pdf. Choose another --out.")
    return kind


def save_picture(picture: Image.Image, path: Path) -> None:
    with replacing(path) as temporary:
        picture.save(temporary, picture_format(path))
