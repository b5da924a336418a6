"""Caption files, recognised by their content."""

from collections.abc import Sequence
from pathlib import Path

from data_shards.errors import UserError, suggest
from data_shards.readers.base import Reader, id_key
from data_shards.readers.coco import CocoReader
from data_shards.readers.flickr8k import Flickr8kReader
from data_shards.readers.karpathy import KarpathyReader
from data_shards.readers.text import TextFile
from data_shards.records import CaptionedImage, CaptionSet

# Asked in this order: Karpathy's files would also pass COCO's looser test.
READERS: tuple[Reader, ...] = (KarpathyReader(), CocoReader(), Flickr8kReader())


def read_captions(paths: Sequence[Path], format_name: str | None = None) -> CaptionSet:
    """Read and merge caption files. A picture named twice gets the captions of both."""
    merged = CaptionSet()
    by_id: dict[str, CaptionedImage] = {}
    for path in dict.fromkeys(map(_caption_file, paths)):
        file = TextFile(path)
        found = _reader(file, format_name).read(file)
        if not found.images:
            raise UserError(f"{path} names no pictures. Check that it is the right file.")
        merged.left_out += found.left_out
        for image in found.images:
            earlier = by_id.setdefault(id_key(image.id), image)
            if earlier is not image:
                _merge(earlier, image, path)
    merged.images = list(by_id.values())
    return merged


def _caption_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    if (path / "Flickr8k.token.txt").is_file():
        return path / "Flickr8k.token.txt"
    raise UserError(f"{path} is a folder. Name the caption file inside it.")


def _reader(file: TextFile, format_name: str | None) -> Reader:
    for reader in READERS:
        if reader.name == format_name or (format_name is None and reader.recognises(file)):
            return reader
    if format_name is not None:
        choices = suggest(format_name, (reader.name for reader in READERS))
        raise UserError(f"Unknown caption format '{format_name}'. {choices}")
    raise UserError(
        f"{file.path} is not a caption file that Paracap knows. Give Flickr8k's token file "
        "(name.jpg#0<TAB>caption), COCO captions JSON or Karpathy JSON."
    )


def _merge(earlier: CaptionedImage, image: CaptionedImage, path: Path) -> None:
    shorter, longer = sorted((Path(earlier.file).parts, Path(image.file).parts), key=len)
    if longer[-len(shorter) :] != shorter:
        raise UserError(
            f"{path}: id {image.id} names both {earlier.file} and {image.file}. "
            "Give each picture its own id."
        )
    if earlier.split and image.split and earlier.split != image.split:
        raise UserError(
            f"{path}: {image.file} is in both {earlier.split} and {image.split}. Keep it in one."
        )
    earlier.split = earlier.split or image.split
    earlier.captions += [text for text in image.captions if text not in earlier.captions]
