"""Pictures without captions go through `shards` and `evaluate` into COCO results JSON."""

import json
import shutil

import pytest

from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.load.dataset import Dataset
from tests.data_shards.readers.writing import save
from tests.extraction import save_untrained_model

TO_CAPTION = {40: "test/00000.png", 41: "test/00001.png"}
INFO = {"images": [{"id": key, "file_name": name} for key, name in TO_CAPTION.items()]}
TRAIN = "".join(f"train/0000{number}.png,A shape\n" for number in range(3))


@pytest.mark.parametrize(
    ("files", "split", "ids"),
    [
        ({"image_info_test2014.json": INFO}, "test", TO_CAPTION),
        ({"image_info_unlabeled2017.json": INFO}, "uncaptioned", TO_CAPTION),
        ({"captions.csv": TRAIN, "image_info_test-dev2015.json": INFO}, "test", TO_CAPTION),
        ({"captions.csv": TRAIN, "new.json": INFO}, "uncaptioned", TO_CAPTION),
        (
            {"train.csv": TRAIN, "test.csv": "image\n" + "\n".join(TO_CAPTION.values())},
            "test",
            TO_CAPTION.values(),
        ),
        ({"pictures/metadata.csv": "file_name,text\n" + TRAIN}, "test", TO_CAPTION.values()),
    ],
)
def test_a_split_without_captions_is_captioned(paracap, tmp_path, monkeypatch, files, split, ids):
    monkeypatch.chdir(tmp_path)
    pictures, data = tmp_path / "pictures", tmp_path / "data"
    write_scenes(pictures, {"train": 3, "test": 2})
    for number, path in enumerate(sorted(pictures.glob("test/*"))):
        shutil.move(path, path.with_stem(f"{number:05d}"))
    inputs = [save(tmp_path / name, content) for name, content in files.items()]
    inputs = [pictures] if inputs[0].parent == pictures else [*inputs, "--images", pictures]
    made = paracap("shards", *inputs, "--extractor", "scenes", "--out", data, "--json").json
    assert (made["splits"][split]["captions"], made["left_out"]) == (0, {})

    save_untrained_model(Dataset(data).extractor, tmp_path / "model")
    done = paracap("evaluate", tmp_path / "model", "--data", data, "--split", split, "--json")
    assert done.json == {}
    results = json.loads((tmp_path / f"results-{split}.json").read_text())
    assert sorted(row["image_id"] for row in results) == list(ids)
    assert all(row["caption"].startswith("w") for row in results)
    assert paracap("inspect", data, "--html", tmp_path / "page.html").status == 0
