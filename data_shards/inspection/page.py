"""One self-contained HTML page of sample pictures, with their boxes and captions."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from itertools import islice
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from data_shards.dataset import Dataset
from data_shards.errors import UserError
from data_shards.files import write_text
from data_shards.inspection.figures import NO_SPLIT
from data_shards.manifest import PREVIEWS, preview_path
from data_shards.pictures import BadPictureError, PictureFolder, open_picture
from data_shards.readers.reading import printable
from data_shards.records import CaptionedImage, Sample
from data_shards.seeds import derive_seed

_MARK = b'<meta name="generator" content="paracap inspect">'
_SIDE = 320


@dataclass
class Card:
    name: str
    captions: list[str]
    size: tuple[float, float] | None = None  # None for text alone.
    jpeg: str = ""  # In base64.
    boxes: list[list[float]] = field(default_factory=list)
    note: str = ""


Cards = dict[str, list[Card]]  # By split.


def data_cards(dataset: Dataset) -> Cards:
    with_regions = dataset.manifest.extractor is not None
    cards = {}
    for name in dataset.manifest.splits:
        split = dataset.split(name, stop=PREVIEWS)
        cards[name] = [_card(dataset, s) for s in split.stored(range(len(split)), with_regions)]
    return cards


def _card(dataset: Dataset, sample: Sample) -> Card:
    card = Card(sample.file, sample.captions)
    if sample.regions is None:
        return card
    boxes = sample.regions.boxes
    card.boxes = [box for box in boxes.tolist() if box[2] > box[0] and box[3] > box[1]]
    # Features that users bring may come without the picture's size.
    extent = boxes[:, 2:].max(0, initial=1).tolist()
    card.size = (sample.size[0] or extent[0], sample.size[1] or extent[1])
    card.note = f"{len(boxes)} regions"
    try:
        content = dataset.storage.parse(preview_path(Path(), sample.id).as_posix(), Path.read_bytes)
        card.jpeg = base64.b64encode(content).decode()
    except (FileNotFoundError, UserError):
        card.note += ", no preview"
    return card


def caption_cards(images: Sequence[CaptionedImage], pictures: Path | None) -> Cards:
    """The images that come first in shards too."""
    folder = PictureFolder(pictures) if pictures else None
    ordered = sorted(images, key=lambda image: derive_seed("place", str(image.id)))
    cards: Cards = {}
    for split in sorted({image.split or NO_SPLIT for image in images}):
        own = (image for image in ordered if (image.split or NO_SPLIT) == split)
        cards[split] = [_caption_card(image, folder) for image in islice(own, PREVIEWS)]
    return cards


def _caption_card(image: CaptionedImage, folder: PictureFolder | None) -> Card:
    card = Card(image.file, image.captions)
    try:
        if image.location:
            picture = open_picture(image.location)
        elif folder and image.file:
            picture = open_picture(folder.find(image.file))
        else:
            return card
    except BadPictureError as error:
        card.note = error.reason
        return card
    card.size, stream = picture.size, io.BytesIO()
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(stream, "jpeg", quality=85)
    card.jpeg = base64.b64encode(stream.getvalue()).decode()
    return card


def require_free(path: Path) -> None:
    """Only an earlier page is ever replaced."""
    if path.exists():
        with path.open("rb") as stream:
            if _MARK not in stream.read(1000):
                raise UserError(
                    f"{path} exists, and is no page of `inspect`. Choose another --html."
                )


def write_page(path: Path, title: str, outline: str, cards: Cards) -> None:
    """Every value is escaped, and the page's policy forbids scripts and requests besides."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        title=title,
        outline=outline,
        splits=sorted(cards.items(), key=lambda split: split[0] != "train"),
        has_boxes=any(card.boxes for own in cards.values() for card in own),
    )
    write_text(path, "\n".join(map(printable, page.split("\n"))))
