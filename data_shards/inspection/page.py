"""Write one self-contained HTML page of sample pictures, with their boxes and captions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from paracap.data_shards.build.plan import in_stored_order
from paracap.data_shards.format.manifest import PREVIEWS
from paracap.data_shards.format.pictures import BadPictureError, PictureFolder, locate, open_picture
from paracap.data_shards.format.records import CaptionedImage, Sample
from paracap.data_shards.inspection.figures import NO_SPLIT
from paracap.data_shards.inspection.html import fill_page, small_jpeg, stored_preview
from paracap.data_shards.load.dataset import Dataset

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
    with_regions = dataset.manifest.extractor is not None and not dataset.text_tower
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
    card.size = sample.size
    picture = sample.regions.picture
    card.note = "the picture is stored" if picture else f"{len(boxes)} regions"
    card.jpeg = stored_preview(dataset, sample.id)
    card.note += "" if card.jpeg else ", no preview"
    return card


def caption_cards(images: Sequence[CaptionedImage], pictures: Path | None) -> Cards:
    """Make cards of the images of caption files that would come first in shards."""
    folder = PictureFolder(pictures) if pictures else None
    ordered = in_stored_order(images)
    cards: Cards = {}
    for split in sorted({image.split or NO_SPLIT for image in images}):
        own = (image for image in ordered if (image.split or NO_SPLIT) == split)
        cards[split] = [_caption_card(image, folder) for image in islice(own, PREVIEWS)]
    return cards


def _caption_card(image: CaptionedImage, folder: PictureFolder | None) -> Card:
    card = Card(image.file, image.captions)
    if not (image.location or (folder and image.file)):
        return card
    try:
        picture = open_picture(locate(image, folder))
    except BadPictureError as error:
        card.note = error.reason
        return card
    card.size = picture.size
    card.jpeg = small_jpeg(picture, _SIDE)
    return card


def write_page(path: Path, title: str, outline: str, cards: Cards) -> None:
    values = {
        "title": title,
        "outline": outline,
        "splits": sorted(cards.items(), key=lambda split: split[0] != "train"),
        "has_boxes": any(card.boxes for own in cards.values() for card in own),
    }
    fill_page(Path(__file__).with_suffix(".html"), path, values)
