"""Decoding the pictures that shards hold, and varying them as a pure function of a seed."""

import io
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from PIL import Image, ImageEnhance

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.format.manifest import REBUILD
from paracap.data_shards.format.records import Regions, Sample


@dataclass(frozen=True)
class Augmentation:
    """The defaults change nothing."""

    crop: float = 1.0  # The least share of the width, and of the height, that is kept.
    flip: bool = False
    brightness: float = 0.0  # The factor is drawn from 1 - this to 1 + this.
    contrast: float = 0.0

    def apply(self, picture: Image.Image, seed: int) -> Image.Image:
        chance = random.Random(seed)
        if self.crop < 1:
            share = chance.uniform(self.crop, 1)
            width, height = (max(round(side * share), 1) for side in picture.size)
            left = chance.randint(0, picture.width - width)
            top = chance.randint(0, picture.height - height)
            picture = picture.crop((left, top, left + width, top + height))
        if self.flip and chance.random() < 0.5:
            picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        changes = (ImageEnhance.Brightness, self.brightness), (ImageEnhance.Contrast, self.contrast)
        for enhancer, reach in changes:
            if reach:
                picture = enhancer(picture).enhance(1 + chance.uniform(-reach, reach))
        return picture


def pixels_of(picture: bytes | Image.Image) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture
    try:
        decoded = Image.open(io.BytesIO(picture), formats=["JPEG"])
        decoded.load()
    except (OSError, Image.DecompressionBombError):
        raise UserError(f"The shards hold a picture that cannot be decoded. {REBUILD}") from None
    return decoded


def decode_pictures(
    samples: Sequence[Sample], augmentation: Augmentation, seed: int
) -> list[Sample]:
    """Give pixels to the samples that hold a JPEG. Each varies by `seed` and its own id alone."""

    def decoded(sample: Sample) -> Sample:
        if sample.regions is None or sample.regions.picture is None:
            return sample
        picture = pixels_of(sample.regions.picture)
        picture = augmentation.apply(picture, derive_seed(seed, "augmentation", sample.id))
        return replace(sample, regions=Regions.of_picture(picture))

    return list(map(decoded, samples))
