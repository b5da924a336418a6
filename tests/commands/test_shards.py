import json
import os
import shutil
import tarfile

import pytest

from data_shards.dataset import Dataset
from data_shards.errors import UserError
from data_shards.readers import read_captions
from data_shards.scenes import write_scenes
from tests.backbones import save_backbone
from tests.support import snapshot


@pytest.fixture
def pictures(tmp_path):
    write_scenes(tmp_path / "pictures", {"train": 20, "val": 3, "test": 2})
    return tmp_path / "pictures"


@pytest.fixture
def shards(paracap, pictures, tmp_path):
    def run(*flags, out="data"):
        inputs = [pictures / "captions.json", "--images", pictures, "--extractor", "scenes"]
        return paracap("shards", *inputs, "--out", tmp_path / out, "--shard-size", 8, *flags)

    return run


def contents(folder):
    return {path.name: digest for path, digest in snapshot(folder).items()}


def test_shards_and_inspect_agree_with_the_captions(shards, paracap, pictures, tmp_path):
    made = shards("--json").json
    assert made["splits"]["train"] == {"images": 20, "captions": 100, "shards": 3}
    for path in (tmp_path / "data", pictures / "captions.json"):
        facts = paracap("inspect", path, "--json").json
        assert (facts["images"], facts["captions"]) == (25, 125)
        assert "images: 25" in paracap("inspect", path).out


def test_bad_pictures_and_captions_are_listed_and_come_in_once_mended(shards, pictures, tmp_path):
    document = json.loads((pictures / "captions.json").read_text())
    document["images"][5]["sentences"][1]["raw"] = "  "
    (pictures / "captions.json").write_text(json.dumps(document))
    originals = {path: path.read_bytes() for path in sorted(pictures.glob("train/*"))[:3]}
    missing, cut, empty = originals
    missing.unlink()
    os.truncate(cut, 200)
    os.truncate(empty, 0)

    refused = shards()
    assert refused.status == 1
    assert "of 25 pictures cannot be used" in refused.err
    assert "--max-left-out" in refused.err

    allowed = shards("--max-left-out", 0.2, "--json")
    assert (allowed.json["images"], allowed.json["left_out"]) == (22, {"caption": 1, "picture": 3})
    for text in (allowed.err, (tmp_path / "data/left_out.jsonl").read_text()):
        for part in ("images[5].sentences[1]", "00000.png", "missing", "damaged", "empty"):
            assert part in text

    for path, content in originals.items():
        path.write_bytes(content)
    assert shards("--json").json["images"] == 25
    shards(out="clean")
    assert contents(tmp_path / "data") == contents(tmp_path / "clean")


def test_the_same_command_rebuilds_only_a_cut_off_tar(shards, paracap, tmp_path):
    shards()
    before, untouched = snapshot(tmp_path / "data"), tmp_path / "data/train-000000.tar"
    written = untouched.stat().st_mtime_ns
    os.truncate(tmp_path / "data/train-000001.tar", 5000)
    assert "train-000001.tar is cut off" in paracap("inspect", tmp_path / "data").err
    assert shards().status == 0
    assert snapshot(tmp_path / "data") == before
    assert untouched.stat().st_mtime_ns == written


def test_a_used_folder_is_never_overwritten(shards, pictures, tmp_path):
    shards()
    save_backbone("vit", tmp_path / "vit")
    before = snapshot(tmp_path / "data")
    assert "another extractor (--extractor scenes)" in shards("--extractor", tmp_path / "vit").err
    assert "--shard-size 8" in shards("--shard-size", 9).err
    assert "other captions or splits" in shards("--new-splits").err
    (pictures / "train/00001.png").write_bytes((pictures / "train/00002.png").read_bytes())
    assert "train/00001.png has changed" in shards().err
    assert snapshot(tmp_path / "data") == before
    assert "holds other files" in shards(out="pictures").err


def test_coco_json_without_splits_gets_some(paracap, pictures, tmp_path):
    files = sorted(pictures.glob("train/*"))
    coco = {
        "images": [{"id": number, "file_name": path.name} for number, path in enumerate(files)],
        "annotations": [{"image_id": number, "caption": f"形 {number}"} for number in range(20)],
    }
    (tmp_path / "mine.json").write_text(json.dumps(coco))
    save_backbone("siglip", tmp_path / "siglip")
    flags = ["--images", pictures, "--extractor", tmp_path / "siglip", "--grid", 2, "--json"]
    done = paracap("shards", tmp_path / "mine.json", "--out", tmp_path / "data", *flags)
    assert set(done.json["splits"]) == {"train", "val", "test"}
    assert "Made splits by image id" in done.err
    (sample,) = Dataset(tmp_path / "data").split("val").stored([0], True)
    assert (sample.captions, sample.regions.features.shape) == ([f"形 {sample.id}"], (5, 16))


def test_no_picture_stands_in_for_a_missing_one_and_a_lone_val_file_is_pointed_out(
    paracap, pictures, tmp_path
):
    files = ["train/00001.png", "gone/00001.png"]
    coco = {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(files)],
        "annotations": [{"image_id": number, "caption": "a"} for number in range(2)],
    }
    (tmp_path / "val.json").write_text(json.dumps(coco))
    flags = ["--images", pictures / "train", "--extractor", "scenes", "--max-left-out", 0.5]
    done = paracap("shards", tmp_path / "val.json", "--out", tmp_path / "data", *flags)
    assert "gone/00001.png: the picture is missing" in done.err
    assert "add --new-splits" in done.err
    assert "images: 1" in done.out
    assert "Next: paracap evaluate" in done.out


def test_text_shards_need_no_pictures_and_hold_the_sentences_alone(paracap, pictures, tmp_path):
    captions = (pictures / "captions.json").rename(tmp_path / "captions.json")
    shutil.rmtree(pictures)
    made = paracap("shards", captions, "--text", "--out", tmp_path / "text", "--json").json
    assert (made["images"], made["captions"], made["extractor"]) == (25, 125, None)
    with tarfile.open(tmp_path / "text/train-000000.tar") as tar:
        assert [name.split(".", 1)[1] for name in tar.getnames()] == ["json"] * 20
    dataset = Dataset(tmp_path / "text")
    assert {sample.file: sample.captions for sample in dataset.split("val").texts()} == {
        image.file: image.captions
        for image in read_captions([captions]).images
        if image.split == "val"
    }
    with pytest.raises(UserError, match="text alone"):
        dataset.manifest.extractor_of(dataset.name)
