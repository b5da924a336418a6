"""Captions whose phrases have boxes: Flickr30k Entities, and the generated scenes."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

from paracap.data_shards.build.scenes import SIDE, make_scene
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import Sample
from paracap.data_shards.readers.text import read_text

UnitBox = tuple[float, ...]  # Left, top, right, bottom, in fractions of the picture's size.

_PHRASE = re.compile(r"\[/EN#(\d+)\S* ([^\]]*)\]")


@dataclass(frozen=True)
class Phrase:
    words: range
    boxes: list[UnitBox]


@dataclass(frozen=True)
class GroundedCaption:
    words: list[str]
    phrases: list[Phrase]  # Only those with a box.


def scene_phrases(sample: Sample) -> list[GroundedCaption]:
    """Ground each colour and shape in a scene's captions. Of two like objects, either counts."""
    scene = make_scene(sample.id) if isinstance(sample.id, int) else None
    if scene is None or not set(sample.captions) <= set(scene.captions()):
        raise UserError(f"{sample.file} is not a generated scene. Give its boxes with --entities.")
    boxes: dict[tuple[str, str], list[UnitBox]] = {}
    for thing in scene.things:
        boxes.setdefault((thing.colour, thing.shape), []).append(tuple(x / SIDE for x in thing.box))
    captions = []
    for text in sample.captions:
        words = text.rstrip(".").split()
        pairs = enumerate(pairwise(words))
        captions.append(
            GroundedCaption(
                words, [Phrase(range(n, n + 2), boxes[pair]) for n, pair in pairs if pair in boxes]
            )
        )
    return captions


class Entities:
    """Reads the annotations of Flickr30k Entities."""

    def __init__(self, folder: Path) -> None:
        if not all((folder / name).is_dir() for name in ("Sentences", "Annotations")):
            raise UserError(
                f"{folder} lacks Sentences/ or Annotations/. Name Flickr30k Entities' folder."
            )
        self._folder = folder

    def phrases(self, sample: Sample) -> list[GroundedCaption]:
        """Return a photo's annotated captions, or none if it has no annotation."""
        name = Path(sample.file).stem.partition("_")[0]  # Flickr8k's ID_HASH is Flickr30k's ID.
        sentences = self._folder / "Sentences" / f"{name}.txt"
        if not sentences.is_file():
            return []
        boxes = _read_boxes(self._folder / "Annotations" / f"{name}.xml")
        return [_ground(line, boxes) for line in read_text(sentences).split("\n") if line.strip()]


def _ground(line: str, boxes: dict[str, list[UnitBox]]) -> GroundedCaption:
    before, *rest = _PHRASE.split(line)
    words, phrases = before.split(), []
    for entity, phrase, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        span = range(len(words), len(words) + len(phrase.split()))
        if span and entity in boxes:
            phrases.append(Phrase(span, boxes[entity]))
        words += phrase.split() + after.split()
    return GroundedCaption(words, phrases)


def _read_boxes(path: Path) -> dict[str, list[UnitBox]]:
    boxes: dict[str, list[UnitBox]] = {}
    try:
        root = ElementTree.fromstring(read_text(path))
        size = [float(root.findtext(f"size/{side}", "")) for side in ("width", "height")] * 2
        for thing in root.iterfind("object[bndbox]"):
            edges = (
                float(thing.findtext(f"bndbox/{e}", "")) for e in ("xmin", "ymin", "xmax", "ymax")
            )
            box = tuple(edge / side for edge, side in zip(edges, size, strict=True))
            for entity in thing.iterfind("name"):
                boxes.setdefault((entity.text or "").strip(), []).append(box)
    except (ElementTree.ParseError, ValueError, ZeroDivisionError) as error:
        raise UserError(f"{path} is not a whole annotation ({error}). Fetch it again.") from None
    return boxes
