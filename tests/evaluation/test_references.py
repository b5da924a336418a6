import json

import pytest

from paracap.data_shards.load.dataset import Dataset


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
