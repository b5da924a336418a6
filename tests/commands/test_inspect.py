import base64
import io
import json
import os
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.load.dataset import Dataset
from tests.data_shards.readers.writing import json_lines, save, table
from tests.file_server import serving

MARKUP = '</li><script>alert("x")</script> &amp; <img src=x onerror=y> {{ 7 * 7 }}'
ODD_NAME = 'a"><b onclick="x.png'
ROWS = [
    ("image", "split", "caption"),
    ("1.png", "train", "A dog runs."),
    ("1.png", "train", "a dog runs"),
    ("1.png", "train", "The dog's ball, red"),
    (ODD_NAME, "train", "A dog runs"),
    ("copy.png", "val", "A cat 在跑"),
    ("copy.png", "val", " "),
    ("3.png", "test", MARKUP),
    ("<i>gone\x1b[2J.png", "train", "A dog"),
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


@pytest.fixture
def captions(tmp_path):
    write_scenes(tmp_path / "scenes", {"train": 3})
    first, second, third = sorted(tmp_path.glob("scenes/train/*"))
    copies = {"1.png": first, ODD_NAME: second, "3.png": third}
    for name, path in copies.items():
        save(tmp_path / "photos" / name, path.read_bytes())
    # With other bytes it is stored in both splits, and only its equal features give it away.
    save(tmp_path / "photos/copy.png", first.read_bytes() + b"\0")
    return save(tmp_path / "captions.csv", table(ROWS))


@pytest.fixture
def data(paracap, captions, tmp_path):
    flags = ["--images", tmp_path / "photos", "--extractor", "scenes", "--max-left-out", 0.5]
    assert paracap("shards", captions, *flags, "--out", tmp_path / "data").status == 0
    return tmp_path / "data"


def samples_of(data):
    splits = map(Dataset(data).split, ("train", "test", "val"))
    return [sample for split in splits for sample in split.stored(range(len(split)), True)]


def test_the_figures_of_caption_files(paracap, tmp_path):
    first = save(tmp_path / "a.csv", table(ROWS[:7]))
    second = save(tmp_path / "b.csv", table([ROWS[0], ("1.png", "test", "A cow")]))
    facts = paracap("inspect", first, second, "--json").json
    assert facts["splits"] == {
        "test": {"images": 1, "captions": 4},
        "train": {"images": 1, "captions": 1},
        "val": {"images": 1, "captions": 1},
    }
    assert facts["captions_per_image"] == {"min": 1, "median": 1, "mean": 2, "p99": 4, "max": 4}
    assert facts["words_per_caption"] == {"min": 2, "median": 3, "mean": 3.17, "p99": 4, "max": 4}
    assert facts["vocabulary"] == {
        "words": 19,
        "distinct": 11,
        "seen_once": 8,
        "seen_5_times_or_more": 1,
        "commonest": "a dog runs ball cat cow dog's red the 在",
        "share_not_in_train": {"test": 0.4167, "val": 0.75},
    }
    assert facts["duplicates"] == {
        "captions_repeated_in_an_image": 1,
        "captions_of_several_images": 1,
        "pictures_that_come_again": 1,
        "pictures_in_two_splits": 1,
        "pictures": [["1.png (test)", "1.png (train)"]],
    }
    assert [entry["place"] for entry in facts["left_out_entries"]] == [f"{first}, line 7"]


def test_a_long_list_is_cut_in_the_text_and_whole_in_the_json(paracap, tmp_path):
    path = save(tmp_path / "sets.jsonl", json_lines([["a b", "c d"], *[["alone"]] * 25]))
    assert "and 15 more, which --json lists" in paracap("inspect", path).out
    assert len(paracap("inspect", path, "--json").json["left_out_entries"]) == 25


def test_the_figures_of_shards(paracap, data):
    done = paracap("inspect", data, "--json")
    facts, regions = done.json, [len(sample.regions.boxes) for sample in samples_of(data)]
    assert (facts["images"], facts["captions"]) == (4, 6)
    assert facts["regions_per_image"]["mean"] == round(np.mean(regions), 2)
    assert facts["duplicates"]["pictures"] == [["1.png (train)", "copy.png (val)"]]
    assert "1 picture(s) are in two splits" in done.err
    assert facts["left_out"] == {"caption": 1, "picture": 1}
    text = paracap("inspect", data).out
    assert "line 7: the caption of copy.png is empty" in text
    assert "<i>gone\\x1b[2J.png: the picture is missing" in text


def test_the_page_shows_pictures_and_boxes_and_keeps_text_as_text(paracap, data, tmp_path):
    assert paracap("inspect", data, "--html", tmp_path / "page.html").status == 0
    page, samples = Page(tmp_path / "page.html"), samples_of(data)
    assert {MARKUP, ODD_NAME} <= set(page.texts)
    assert any("<i>gone" in text for text in page.texts)
    assert not {"script", "img", "b", "i"} & {tag for tag, _ in page.tags}
    assert not any(name.startswith("on") for _, attributes in page.tags for name in attributes)
    drawn = [[float(box[key]) for key in ("x", "y", "width", "height")] for box in page.all("rect")]
    boxes = np.concatenate([sample.regions.boxes[::-1] for sample in samples])
    np.testing.assert_allclose(drawn, np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], atol=0.01)
    for sample, image in zip(samples, page.all("image"), strict=True):
        shown = Image.open(io.BytesIO(base64.b64decode(image["href"].partition(",")[2])))
        original = Image.open(tmp_path / "photos" / sample.file).resize(shown.size)
        assert np.abs(np.asarray(shown, int) - np.asarray(original)).mean() < 5

    shutil.rmtree(data / "previews")
    assert paracap("inspect", data, "--html", tmp_path / "page.html").status == 0
    page = Page(tmp_path / "page.html")
    assert (len(page.all("rect")), page.all("image")) == (len(boxes), [])


def test_pages_of_captions_and_of_text_shards(paracap, captions, tmp_path):
    out = tmp_path / "page.html"
    paracap("inspect", captions, "--images", tmp_path / "photos", "--html", out)
    assert len(Page(out).all("image")) == 4
    assert any("the picture is missing" in text for text in Page(out).texts)
    paracap("shards", captions, "--text", "--max-left-out", 0.5, "--out", tmp_path / "text")
    facts = paracap("inspect", tmp_path / "text", "--html", out, "--verify", "--json").json
    assert (facts["verified"], "regions_per_image" in facts) == (True, False)
    assert (MARKUP in Page(out).texts, Page(out).all("svg")) == (True, [])


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def test_verify_names_every_damaged_file(paracap, small_data, tmp_path, monkeypatch):
    monkeypatch.setattr("paracap.data_shards.load.local.PIECE", 1000)  # Members span pieces.
    data = shutil.copytree(small_data, tmp_path / "data")
    assert paracap("inspect", data, "--verify", "--json").json["verified"] is True
    index = json.loads((data / "train-000000.index.json").read_text())
    flip(data / "train-000000.tar", index["samples"][3][1][0] + 200)
    assert paracap("inspect", data).status == 0
    flip(data / "train-000001.tar", -1)
    os.truncate(data / "train-000002.tar", 1000)
    (data / "test-000000.tar").unlink()
    index = json.loads((data / "val-000000.index.json").read_text())
    index["samples"][2][2][0] += 1
    save(data / "val-000000.index.json", index)
    done = paracap("inspect", data, "--verify", "--json")
    assert done.status == 1
    faults = [fault.removeprefix(f"{data}/") for fault in json.loads(done.out)["damaged"]]
    assert [fault.partition(":")[0] for fault in sorted(faults)] == [
        "test-000000.tar is missing.",
        "train-000000.tar is damaged in 1 sample(s), first in number 3.",
        "train-000001.tar is damaged in a header.",
        "train-000002.tar is cut off",
        "val-000000.index.json is damaged at sample 2.",
    ]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_url_gives_the_same_and_verify_sees_past_the_cache(
    paracap, data, tmp_path, monkeypatch, ranges
):
    monkeypatch.setenv("PARACAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("paracap.data_shards.load.remote.PIECE", 5000)
    local = paracap("inspect", data, "--verify", "--json").json
    with serving(data) as server:
        server.ranges, faults = ranges, {2: "drop", 3: "flip", 4: "cut"}
        server.fault = lambda file, count: faults.get(count) if file.endswith(".tar") else None
        flags = ["--verify", "--html", tmp_path / "page.html", "--json"]
        assert paracap("inspect", server.url, *flags).json == local
        assert len(Page(tmp_path / "page.html").all("image")) == 4
        flip(data / "val-000000.tar", 2000)
        done = paracap("inspect", server.url, "--verify")
    assert (done.status, "val-000000.tar is damaged" in done.out) == (1, True)


def test_flags_that_do_not_fit_are_refused_and_no_file_is_lost(paracap, captions, small_data):
    before = captions.read_bytes()
    assert "Choose another --html" in paracap("inspect", small_data, "--html", captions).err
    assert captions.read_bytes() == before
    assert "--verify is for DATA" in paracap("inspect", captions, "--verify").err
    assert "one DATA, RUN or MODEL" in paracap("inspect", captions, small_data).err
