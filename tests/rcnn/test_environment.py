import importlib.util

import pytest


@pytest.mark.skipif(
    importlib.util.find_spec("deepspeed") is not None, reason="`make test-detectron2` runs this"
)
def test_training_without_deepspeed_says_where_to_train(paracap, tmp_path):
    refused = paracap("train", "--ranks", 1, "--out", tmp_path / "run")
    assert refused.status == 1
    assert "is not installed here. Run this command in the environment" in refused.err
