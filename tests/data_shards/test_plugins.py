"""Readers and extractors that another installed package adds through entry points."""

import sys

import pytest

from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import EXTRACTORS, restore_extractor
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.readers import READERS
from tests.data_shards.readers.writing import save

PACKAGE = '''
import numpy as np
from paracap.data_shards.format.records import CaptionedImage, Regions
from paracap.data_shards.readers.reading import Reading


class ArrowReader:
    """Reads lines such as `dog.jpg => A dog runs.`"""

    takes = ("file",)

    def recognises(self, source):
        return " => " in source.text.partition("\\n")[0]

    def read(self, source):
        found = Reading()
        for number, line in enumerate(source.text.splitlines(), 1):
            name, _, caption = line.partition(" => ")
            found.images.append(image := CaptionedImage(name, name))
            found.add_caption(image, caption, f"{source.path}, line {number}")
        return found


class MeanColour:
    """Gives each picture one region, whose features are its mean colour."""

    batch = 16

    def __init__(self, options, device):
        options.allow_only()
        self.identity = {"kind": "colour", "name": options.name, "feature_size": 3}

    def prepare(self, picture):
        colour = np.asarray(picture).mean(axis=(0, 1)) / 255
        return Regions(np.float16([colour]), np.float32([[0, 0, *picture.size]]))

    def extract(self, prepared):
        return list(prepared)


class Nameless(MeanColour):
    def __init__(self, options, device):
        self.identity = {"kind": "colour", "feature_size": 3}
'''
ENTRY_POINTS = """
[paracap.readers]
arrows = my_captions:ArrowReader
broken = not_installed:Reader

[paracap.extractors]
colour = my_captions:MeanColour
nameless = my_captions:Nameless
broken = not_installed:Extractor
"""


def forget_plugins():
    sys.modules.pop("my_captions", None)
    for registry in (READERS, EXTRACTORS):
        for cached in ("_plugins", "usable"):
            vars(registry).pop(cached, None)


@pytest.fixture
def shards(paracap, monkeypatch, tmp_path):
    """`paracap shards` on some scenes, with the package installed."""
    site = tmp_path / "site"
    save(site / "my_captions.py", PACKAGE)
    save(site / "my_captions-1.0.dist-info/METADATA", "Name: my-captions\nVersion: 1.0\n")
    save(site / "my_captions-1.0.dist-info/entry_points.txt", ENTRY_POINTS)
    monkeypatch.syspath_prepend(site)
    write_scenes(tmp_path / "in", {"train": 4})
    save(tmp_path / "in/arrows.txt", "".join(f"0000{n}.png => Shape {n}\n" for n in range(4)))
    places = ["--images", tmp_path / "in", "--out", tmp_path / "data"]
    forget_plugins()
    yield lambda name, *flags: paracap("shards", tmp_path / "in" / name, *places, *flags)
    forget_plugins()


@pytest.mark.parametrize("flags", [(), ("--format", "arrows")])
def test_shards_are_made_with_a_packages_reader_and_extractor(shards, tmp_path, flags):
    assert shards("arrows.txt", "--extractor", "colour", *flags).status == 0
    dataset = Dataset(tmp_path / "data")
    splits = map(dataset.split, dataset.manifest.splits)
    samples = [one for split in splits for one in split.stored(range(len(split)), True)]
    assert {one.file: one.captions for one in samples} == {
        f"0000{n}.png": [f"Shape {n}"] for n in range(4)
    }
    assert {one.regions.features.shape for one in samples} == {(1, 3)}
    assert type(restore_extractor(dataset.extractor)).__name__ == "MeanColour"


def test_a_broken_plugin_is_named_and_other_formats_still_work(shards):
    done = shards("captions.json", "--extractor", "scenes")
    assert done.status == 0
    assert "reader plug-in 'broken' of the package my-captions fails to load" in done.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--format", "broken"), "reader plug-in 'broken' of the package my-captions fails"),
        (("--extractor", "broken"), "extractor plug-in 'broken' of the package my-captions fails"),
        (("--extractor", "nameless"), "its identity needs the name 'nameless'"),
        (("--extractor", "colour", "--grid", 2), "--grid does not apply to extractor colour"),
    ],
)
def test_choosing_a_broken_plugin_is_an_error(shards, flags, message):
    refused = shards("captions.json", *flags)
    assert refused.status == 1
    assert message in refused.err


def test_a_models_plugin_that_is_not_installed_is_never_looked_for_on_the_hub():
    with pytest.raises(UserError, match=r"no extractor 'colour'.* install that package"):
        restore_extractor({"kind": "colour", "name": "colour", "feature_size": 3})
