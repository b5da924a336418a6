import json
import os
import re
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import restore_extractor
from paracap.data_shards.format.manifest import preview_path
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.readers import read_captions
from tests.backbones import save_backbone
from tests.data_shards.features.writing import records, write_tsv
from tests.data_shards.readers.writing import save
from tests.support import contents, snapshot, stored_samples

OWN_NAMES = (
    r"\.lock|manifest\.json|left_out\.jsonl|[a-z]+-\d{6}\.(tar|index\.json)|previews/\w{16}\.jpg"
)


@pytest.fixture
def pictures(tmp_path):
    write_scenes(tmp_path / "pictures", {"train": 20, "val": 3, "test": 2})
    return tmp_path / "pictures"


@pytest.fixture
def shards(paracap, pictures, tmp_path):
    def run(*flags, out="data"):
        extractor = [] if "--extractor" in flags else ["--extractor", "scenes"]
        inputs = [pictures / "captions.json", "--images", pictures, *extractor]
        return paracap("shards", *inputs, "--out", tmp_path / out, "--shard-size", 8, *flags)

    return run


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
    assert stored_samples(tmp_path / "data") == stored_samples(tmp_path / "clean")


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
    assert "To split anew, choose another --out" in shards("--new-splits").err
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
        _ = dataset.extractor


def test_strict_stops_at_the_first_fault_and_a_failure_leaves_its_report(
    shards, pictures, tmp_path
):
    for name in ("00003.png", "00004.png"):
        (pictures / "train" / name).write_bytes(b"<html>")
    refused = shards("--strict", "--max-left-out", 0.5)
    (line,) = (tmp_path / "data/left_out.jsonl").read_text().splitlines()
    assert refused.status == 1
    assert f"{json.loads(line)['place']}: the file is not a picture" in refused.err
    for number in range(3, 13):
        (pictures / f"train/{number:05d}.png").unlink()
    assert "and 5 more" in shards(out="other").err
    assert (tmp_path / "other/left_out.jsonl").read_text().count("missing") == 10
    assert shards("--max-left-out", 0.5, out="other").status == 0


def test_a_folder_without_a_shard_yet_takes_new_settings(shards, pictures):
    (pictures / "test/00023.png").write_bytes(b"")
    assert shards("--strict").status == 1
    assert shards("--shard-size", 9, "--max-left-out", 0.5, "--json").json["images"] == 24


def files_by_split(folder):
    dataset = Dataset(folder)
    return {name: {s.file for s in dataset.split(name).texts()} for name in dataset.manifest.splits}


def test_equal_pictures_in_two_splits_stay_only_in_the_held_out_one(shards, pictures, tmp_path):
    shutil.copy(pictures / "train/00001.png", pictures / "train/00002.png")
    assert "two splits" not in shards(out="within").err
    expected = files_by_split(tmp_path / "within")
    assert len(expected["train"]) == 20
    shutil.copy(pictures / "train/00005.png", pictures / "val/00021.png")
    for name in ("val/00022.png", "test/00023.png"):
        shutil.copy(pictures / "train/00001.png", pictures / name)
    assert "leaves out 4 image(s)" in shards("--strict").err
    expected["train"] -= {"train/00001.png", "train/00002.png", "train/00005.png"}
    expected["val"] -= {"val/00022.png"}
    assert files_by_split(tmp_path / "data") == expected
    report = (tmp_path / "data/in_two_splits.jsonl").read_text().splitlines()
    assert sorted(map(len, groups := list(map(json.loads, report)))) == [2, 4]
    assert min(groups, key=len) == [
        {"split": "train", "file": "train/00005.png"},
        {"split": "val", "file": "val/00021.png"},
    ]
    assert "5 of 5 shards" in shards().err
    for part in ("3/3", "1/3", "2/3"):
        shards("--part", part, out="parts")
    assert contents(tmp_path / "parts") == contents(tmp_path / "data")


def test_photos_that_are_there_twice_never_land_on_both_sides_of_new_splits(paracap, tmp_path):
    write_scenes(tmp_path / "in", {"train": 60})
    for path in list((tmp_path / "in/train").glob("*.png")):
        for copy in (tmp_path / "photos" / path.name, tmp_path / "photos" / f"copy of {path.name}"):
            save(copy, path.read_bytes())
            save(copy.with_suffix(".txt"), "A shape")
    paracap("shards", tmp_path / "photos", "--extractor", "scenes", "--out", tmp_path / "data")
    photos = [
        {file.removeprefix("copy of ") for file in files}
        for files in files_by_split(tmp_path / "data").values()
    ]
    assert len(photos) == 3
    assert sum(map(len, photos)) == len(set.union(*photos)) == 60


def test_a_held_out_copy_that_turns_up_later_joins_its_picture_in_train(shards, pictures, tmp_path):
    (pictures / "val/00021.png").unlink()
    shards("--max-left-out", 0.5)
    assert "train/00005.png" in files_by_split(tmp_path / "data")["train"]
    shutil.copy(pictures / "train/00005.png", pictures / "val/00021.png")
    assert "val/00021.png in train and not in val" in shards().err
    assert {"train/00005.png", "val/00021.png"} <= files_by_split(tmp_path / "data")["train"]


def test_equal_given_features_stay_only_in_the_held_out_split(paracap, pictures, tmp_path):
    made = records(range(25))
    made[3] = replace(made[24], id=3)
    flags = ["--features", write_tsv(tmp_path / "x.tsv", made), "--out", tmp_path / "data"]
    assert paracap("shards", pictures / "captions.json", *flags, "--json").json["images"] == 24
    assert "train/00003.png" not in files_by_split(tmp_path / "data")["train"]


@pytest.mark.parametrize("fault", ["missing", "damaged", "uncaptioned", "empty caption"])
def test_the_limit_on_what_is_left_out_holds_for_each_split(shards, pictures, fault):
    """One picture of 25 is within 5% of all, and half of the test split."""
    document = json.loads((pictures / "captions.json").read_text())
    if fault == "missing":
        (pictures / "test/00024.png").unlink()
    elif fault == "damaged":
        os.truncate(pictures / "test/00024.png", 200)
    elif fault == "uncaptioned":
        document["images"][24]["sentences"] = []
    else:
        document["images"][24]["sentences"][0]["raw"] = ""
    save(pictures / "captions.json", document)
    share = "1 of 10 captions" if fault == "empty caption" else "1 of 2 pictures"
    assert shards("--max-left-out", 0.5).status == 0
    for out in ("new", "data"):  # The faults of finished shards count too.
        refused = shards(out=out)
        assert refused.status == 1
        assert f"{share} of the split 'test' cannot be used" in refused.err


def test_the_first_twelve_stored_pictures_of_a_split_have_previews(shards, tmp_path):
    shards()
    dataset = Dataset(tmp_path / "data")
    splits = (dataset.split(name, stop=12) for name in ("train", "val", "test"))
    first = {preview_path(tmp_path / "data", one.id) for split in splits for one in split.texts()}
    assert set((tmp_path / "data/previews").iterdir()) == first
    assert len(first) == 12 + 3 + 2


def test_pictures_come_from_tars_and_side_files_and_no_name_leads_outside(
    paracap, shards, pictures, tmp_path
):
    def regions(folder):
        dataset = Dataset(tmp_path / folder)
        splits = map(dataset.split, dataset.manifest.splits)
        samples = (one for split in splits for one in split.stored(range(len(split)), True))
        return {one.captions[0]: one.regions.features.tobytes() for one in samples}

    shards()
    (tmp_path / "side").mkdir()
    with tarfile.open(tmp_path / "00000.tar", "w") as tar:
        for image in read_captions([pictures / "captions.json"]).images:
            stem = tmp_path / f"side/$(touch x) v1.{image.id}"
            shutil.copy(pictures / image.file, f"{stem}.JPG")
            Path(f"{stem}.txt").write_text(image.captions[0])
            facts = tmp_path / "facts.json"
            facts.write_text(json.dumps({"url": f"../../{tmp_path}/{image.id}"}))
            for end, source in ((".jpg", f"{stem}.JPG"), (".txt", f"{stem}.txt"), (".json", facts)):
                tar.add(source, f"../../{image.id}{end}")
    before = snapshot(tmp_path)
    for name in ("00000.tar", "side"):
        out = tmp_path / "new/er" / name
        assert paracap("shards", tmp_path / name, "--extractor", "scenes", "--out", out).status == 0
        assert regions(out) == regions("data")
        for path in snapshot(tmp_path).keys() - before.keys():
            assert re.fullmatch(OWN_NAMES, path.relative_to(out).as_posix())
        shutil.rmtree(out)


def test_given_features_become_shards_that_refuse_photos(paracap, pictures, tmp_path):
    path = write_tsv(tmp_path / "x.tsv", records(range(25)))
    words = ["shards", pictures / "captions.json", "--features", path, "--out", tmp_path / "data"]
    assert "nothing is extracted" in paracap(*words, "--grid", 2).err
    assert "not HDF5" in paracap(*words, "--feature-format", "hdf5").err
    made = paracap(*words, "--feature-format", "tsv", "--json").json
    assert (made["images"], made["extractor"]["feature_size"]) == (25, 6)
    with pytest.raises(UserError, match="made elsewhere"):
        restore_extractor(made["extractor"])
    again = paracap(*words[:2], "--images", pictures, "--extractor", "scenes", *words[4:])
    assert "--features of 6 values, with boxes" in again.err
    write_tsv(path, records(range(25), seed=1))
    assert paracap(*words, "--json").json["changes"]["replaced"] == 25
    paracap(*words[:-1], tmp_path / "clean")
    assert stored_samples(tmp_path / "data") == stored_samples(tmp_path / "clean")


def test_too_many_regions_are_refused_before_any_work(shards):
    assert "at most 4,096 regions" in shards("--grid", 64).err
