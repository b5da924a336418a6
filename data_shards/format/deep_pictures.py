"""Scale pictures with more than 8 bits a value to 8, by the range that they use.

X-ray machines and microscopes fill only 10 to 14 of a file's 16 bits, and do not say so.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

_WHOLE_RANGES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_LEAST_CONTRAST = 1 / 16  # Of the range. Values that span less are stretched.
# Pillow keeps the high byte of a 16-bit colour. Told the other byte order, it keeps the low one.
_OTHER_BYTE_ORDER = {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA")
    for order, other in ("BL", "LB", "NB")
}


def to_8_bits(values: NDArray[Any]) -> Image.Image:
    is_float = values.dtype.kind == "f"
    known = values[np.isfinite(values)] if is_float else values
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    if not is_float and low >= 0 and high < 2**16 and not (values % 257).any():
        return Image.fromarray((values // 257).astype(np.uint8))  # It was widened from 8 bits.
    ranges = (1, *_WHOLE_RANGES) if is_float else _WHOLE_RANGES
    black, white = 0.0, next((float(top) for top in ranges if high <= top), high)
    if low < 0 or 0 < high - low < _LEAST_CONTRAST * white:
        black, white = low, high
    scaled = (values.astype(np.float32) - black) * (255 / ((white - black) or 1))
    return Image.fromarray(np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8))


def has_deep_colours(unread: ImageFile.ImageFile) -> bool:
    return any(_raw_mode(tile.args) in _OTHER_BYTE_ORDER for tile in unread.tile)


def with_deep_colours(picture: Image.Image, unread: ImageFile.ImageFile) -> Image.Image:
    """Return a picture of 16-bit colours, scaled. `unread` is the same file, opened again."""
    high = np.asarray(picture)[..., :3]
    if high.max() > _WHOLE_RANGES[-2] >> 8:
        return picture
    for number, tile in enumerate(unread.tile):
        mode = _OTHER_BYTE_ORDER[_raw_mode(tile.args)]
        arguments = (mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
        unread.tile[number] = tile._replace(args=arguments)
    scaled = to_8_bits(high.astype(np.uint16) << 8 | np.asarray(unread)[..., :3])
    if picture.mode == "RGBA":
        scaled.putalpha(picture.getchannel("A"))
    scaled.info = picture.info
    return scaled


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
