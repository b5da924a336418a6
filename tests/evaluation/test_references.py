import json

import pytest

from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.metrics.scoring import score_captions
from tests.data_shards.readers.writing import save, table


@pytest.fixture
def results(small_data, tmp_path):
    """Write a results file for the first images of some splits, with their own first captions."""

    def write(**counts):
        splits = (Dataset(small_data).split(name, stop=count) for name, count in counts.items())
        samples = [sample for split in splits for sample in split.texts()]
        rows = [{"image_id": sample.id, "caption": sample.captions[0]} for sample in samples]
        (tmp_path / "results.json").write_text(json.dumps(rows))
        return tmp_path / "results.json"

    return write


def test_results_for_one_whole_split_are_scored(paracap, small_data, results):
    done = paracap("score", results(test=4), small_data, "--no-meteor", "--json")
    assert done.json["Bleu_4"] == pytest.approx(1)
    assert "all 4 images of the split 'test'" in done.err


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"test": 3}, "only 3 of the 4 images of the split 'test'"),
        ({"test": 4, "train": 1}, "(4 of test, 1 of train)"),
        ({"test": 4, "val": 5}, "(4 of test, 5 of val)"),
    ],
)
def test_other_results_are_refused_against_shards(paracap, small_data, results, counts, message):
    path = results(**counts)
    for command in (["score", path, small_data], ["compare", path, path, "--data", small_data]):
        refused = paracap(*command)
        assert (refused.status, refused.out) == (1, "")
        assert message in refused.err


def test_a_part_is_scored_against_a_caption_file(paracap, small_data, results):
    captions = small_data.parent / "pictures/captions.json"
    done = paracap("score", results(test=3), captions, "--no-meteor", "--json")
    assert done.json["Bleu_4"] == pytest.approx(1)
    assert "3 of the 52 images" in done.err


TEXTS = ["a red box stands on the floor", "a blue ball lies in a room", "one green tile is flat"]


def coco_references(path, files):
    images = [{"id": key, "file_name": file} for key, file in files.items()]
    notes = [{"image_id": key, "caption": text} for key, text in zip(files, TEXTS, strict=True)]
    return save(path, {"images": images, "annotations": notes})


@pytest.mark.parametrize(
    "written",
    [
        lambda names: dict(zip(names, TEXTS, strict=True)),
        lambda names: {name: [text] for name, text in zip(names, TEXTS, strict=True)},
        lambda names: [
            {"image_id": n[:-4], "caption": t} for n, t in zip(names, TEXTS, strict=True)
        ],
        lambda names: [{"file": f"a/{n}", "caption": t} for n, t in zip(names, TEXTS, strict=True)],
        lambda names: table(zip(names, TEXTS, strict=True), delimiter="\t"),
    ],
)
def test_results_may_name_their_pictures_by_file(paracap, tmp_path, written):
    files = {number + 1: f"{number:04d}.jpg" for number in range(3)}  # Each id is another's number.
    references = coco_references(tmp_path / "references.json", files)
    results = save(tmp_path / "results", written(list(files.values())))
    assert paracap("score", results, references, "--no-meteor", "--json").json["ROUGE_L"] == 1


def test_results_by_file_are_scored_against_shards(paracap, small_data, tmp_path):
    samples = Dataset(small_data).split("test").texts()
    results = save(tmp_path / "results.json", {f"photos/{s.file}": s.captions[0] for s in samples})
    assert paracap("score", results, small_data, "--no-meteor", "--json").json["ROUGE_L"] == 1


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({"a.jpg": "a box", "x/a.jpg": "a box"}, "a second caption for image 1"),
        ({"a.jpg": ["a box", "a crate"]}, "a second caption"),
        ([{"id": 1, "caption": "a box"}], "is not COCO results JSON"),
        ({"d.jpg": "a box"}, "such as d.jpg"),
    ],
)
def test_unclear_results_are_refused(paracap, tmp_path, results, message):
    references = coco_references(tmp_path / "true.json", {1: "a.jpg", 2: "b.jpg", 3: "c.jpg"})
    assert message in paracap("score", save(tmp_path / "made.json", results), references).err


@pytest.mark.parametrize(
    ("made", "true"),
    [
        (["一只狗在跑", "两只猫在睡觉"], ["一只狗在草地上跑。", "两只猫，在沙发上睡觉。"]),
        (["A sign with the letter C.", "two big dogs"], ["the letter C. on a sign", "two dogs"]),
    ],
)
def test_score_compare_and_training_agree(paracap, tmp_path, made, true):
    names = ["b.jpg", "a.jpg"]
    results = save(tmp_path / "made.json", dict(zip(names, made, strict=True)))
    references = save(
        tmp_path / "true.csv", table([("Foto", "Satz"), *zip(names, true, strict=True)])
    )
    flags = ("--caption-column", "Satz", "--json")
    scored = paracap("score", results, references, "--no-meteor", *flags).json
    compared = paracap("compare", results, results, "--data", references, *flags).json
    assert scored["CIDEr"] > 1
    assert scored == score_captions(made, [[text] for text in true]).values
    assert {name: one["other"] for name, one in compared.items()} == pytest.approx(scored)
