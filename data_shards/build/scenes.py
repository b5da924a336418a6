"""Draw the built-in data: pictures of coloured shapes, with known boxes and five captions each."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from paracap.data_shards.common.files import write_json
from paracap.data_shards.common.seeds import derive_seed

SIDE = 128
SPLIT_SIZES = {"train": 3000, "val": 200, "test": 200}
COLOURS = {
    "red": (220, 50, 50),
    "green": (40, 165, 70),
    "blue": (50, 90, 220),
    "yellow": (235, 200, 30),
    "purple": (150, 60, 190),
    "black": (35, 35, 35),
}
SHAPES = ("circle", "square", "triangle", "cross")
_SIZES = {"small": (18, 26), "large": (40, 52)}
_SYNONYMS = {"small": "little", "large": "big"}
_RELATIONS = {
    "row": ("to the left of", "to the right of", "next to"),
    "column": ("above", "below", "over"),
}

Box = tuple[int, int, int, int]  # Left, top, right, bottom; the last two are exclusive.


@dataclass(frozen=True)
class Thing:
    size: str
    colour: str
    shape: str
    box: Box


@dataclass(frozen=True)
class Scene:
    things: tuple[Thing, ...]  # From left to right, or from top to bottom.
    layout: str  # "row" or "column"
    background: int

    def captions(self) -> list[str]:
        plain = [f"{thing.colour} {thing.shape}" for thing in self.things]
        sized = [f"{thing.size} {thing.colour} {thing.shape}" for thing in self.things]
        other = [f"{_SYNONYMS[thing.size]} {thing.colour} {thing.shape}" for thing in self.things]
        if len(self.things) == 1:
            return [
                f"A {sized[0]} on its own.",
                f"There is only a {other[0]}.",
                f"A single {plain[0]}.",
                f"A picture of one {sized[0]}.",
                f"The {plain[0]} is alone.",
            ]
        before, after, near = _RELATIONS[self.layout]
        return [
            f"A {sized[0]} {before} a {sized[1]}.",
            f"A {sized[1]} {after} a {sized[0]}.",
            f"There is a {other[0]} {near} a {other[1]}.",
            f"A picture of a {plain[0]} and a {plain[1]}.",
            f"The {plain[0]} is {before} the {plain[1]}.",
        ]

    def draw(self) -> Image.Image:
        picture = Image.new("RGB", (SIDE, SIDE), (self.background,) * 3)
        for thing in self.things:
            _draw_thing(ImageDraw.Draw(picture), thing)
        return picture


def _draw_thing(pen: ImageDraw.ImageDraw, thing: Thing) -> None:
    left, top, right, bottom = *thing.box[:2], thing.box[2] - 1, thing.box[3] - 1
    colour, third = COLOURS[thing.colour], (right - left) // 3
    if thing.shape == "circle":
        pen.ellipse((left, top, right, bottom), colour)
    elif thing.shape == "square":
        pen.rectangle((left, top, right, bottom), colour)
    elif thing.shape == "triangle":
        pen.polygon([(left, bottom), (right, bottom), ((left + right) // 2, top)], colour)
    else:
        pen.rectangle((left + third, top, right - third, bottom), colour)
        pen.rectangle((left, top + third, right, bottom - third), colour)


def make_scene(number: int) -> Scene:
    chance = random.Random(derive_seed("scene", number))
    layout = chance.choice(list(_RELATIONS))
    count = 1 if chance.random() < 0.1 else 2
    line = chance.randint(36, SIDE - 36)
    things = []
    for slot in range(count):
        size = chance.choice(list(_SIZES))
        side = chance.randint(*_SIZES[size])
        room = SIDE // count
        along = slot * room + chance.randint(3, room - side - 3)
        across = line + chance.randint(-6, 6) - side // 2
        left, top = (along, across) if layout == "row" else (across, along)
        box = (left, top, left + side, top + side)
        things.append(Thing(size, chance.choice(list(COLOURS)), chance.choice(SHAPES), box))
    return Scene(tuple(things), layout, chance.randint(225, 250))


def write_scenes(folder: Path, split_sizes: Mapping[str, int] = SPLIT_SIZES) -> Path:
    """Write pictures, and a caption file in Karpathy's format, whose path is returned."""
    entries: list[dict[str, object]] = []
    for split, count in split_sizes.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        for number in range(len(entries), len(entries) + count):
            scene, name = make_scene(number), f"{number:05d}.png"
            scene.draw().save(folder / split / name)
            sentences = [{"raw": caption} for caption in scene.captions()]
            place = {"filepath": split, "filename": name, "cocoid": number, "split": split}
            boxes = [thing.box for thing in scene.things]
            entries.append({**place, "sentences": sentences, "boxes": boxes})
    write_json(folder / "captions.json", {"images": entries}, indent=None)
    return folder / "captions.json"
