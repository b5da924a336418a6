"""DETR, and the selection of boxes. tests/rcnn has what needs detectron2."""

import json

import numpy as np
import pytest
import torch
import transformers

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import restore_extractor
from paracap.data_shards.extractors.selection import best_boxes, surviving_scores
from tests.backbones import MEAN, STD, save_backbone
from tests.extraction import build, noise, regions_of, slow_selection


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detr")
    return folder, save_backbone("detr", folder)


@pytest.mark.parametrize(
    ("certainty", "regions", "counts"),
    [
        (0.1, (10, 100), [10]),
        (0.9, (10, 100), range(11, 100)),
        (5, (10, 100), [100]),
        (0.1, (36, 36), [36]),
        (5, (36, 36), [36]),
    ],
)
def test_selection_equals_nms_a_class_at_a_time(certainty, regions, counts):
    torch.manual_seed(0)
    corners = 400 * torch.rand(300, 2)
    boxes = torch.cat([corners, corners + 20 + 200 * torch.rand(300, 2)], 1)
    scores = (certainty * torch.randn(300, 30)).softmax(1)
    kept = best_boxes(surviving_scores(boxes.numpy(), scores.numpy()), *regions)
    assert kept.tolist() == slow_selection(boxes, scores, *regions).tolist()
    assert len(kept) in counts


@torch.no_grad()
@pytest.mark.parametrize("size", [(90, 60), (50, 200)])
def test_detr_gives_the_librarys_own_boxes_and_states(detr, size):
    (folder, model), picture = detr, noise(*size)
    processor = transformers.DetrImageProcessorPil(
        size={"shortest_edge": 48, "longest_edge": 80}, image_mean=MEAN, image_std=STD
    )
    output = model(**processor(picture, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(output, 0, [size[::-1]])
    best = found["scores"].argsort(descending=True)[:36]
    regions = regions_of(build(folder, 48, regions=(36, 36)), picture)
    assert len(np.unique(regions.boxes, axis=0)) == 36
    np.testing.assert_allclose(regions.features, output.last_hidden_state[0, best], atol=3e-3)
    inside = found["boxes"][best].numpy().clip(0, size * 2)
    np.testing.assert_allclose(regions.boxes, inside, atol=0.01)


def test_detr_loads_with_a_timm_backbone_named_as_on_the_hub(tmp_path):
    save_backbone("detr-timm", tmp_path)
    spelt_out = build(tmp_path).identity
    settings = json.loads((tmp_path / "config.json").read_text())
    settings["backbone"] = settings.pop("backbone_config")["backbone"]
    (tmp_path / "config.json").write_text(json.dumps(settings))
    assert build(tmp_path).identity == spelt_out


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (2, 900)])
def test_detr_takes_pictures_of_any_shape(detr, size):
    boxes = regions_of(build(detr[0], regions=(5, 5)), noise(*size)).boxes
    assert boxes.shape == (5, 4)
    assert (boxes >= 0).all() and (boxes <= size * 2).all()


def test_detr_is_restored_with_its_options_and_refuses_other_weights(detr, tmp_path):
    identity = build(detr[0], 64, regions=(3, 7)).identity
    assert restore_extractor(identity).identity == identity
    save_backbone("detr", tmp_path, seed=1)
    with pytest.raises(UserError, match="they differ in: name, weights"):
        restore_extractor(identity, name=str(tmp_path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regions": (10, 41)}, "at most 40 boxes"),
        ({"grid": 3}, "--grid does not apply"),
        ({"weights": "model.pkl"}, "--weights does not apply"),
        ({"resolution": 8}, "short side from 32"),
    ],
)
def test_options_that_detr_cannot_meet_are_refused(detr, options, message):
    with pytest.raises(UserError, match=message):
        build(detr[0], **options)
