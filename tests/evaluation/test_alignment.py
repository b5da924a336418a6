import numpy as np
import pytest
import torch

from paracap.data_shards.build.scenes import make_scene
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import Sample
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.evaluation.aligner import Aligner
from paracap.trainer.evaluation.masks import gaussian_mask
from paracap.trainer.evaluation.phrases import Entities, scene_phrases
from paracap.trainer.evaluation.pointing import Pointing
from paracap.trainer.text.tokenizer import BOS, EOS
from tests.reference import encode_one, plain_copy, recurrent_steps
from tests.support import DECODERS, TOKENIZER, random_model, random_samples

REGIONS = random_samples()[2].regions
FEATURES = torch.tensor(REGIONS.features).float()
IDS = [5, 9, 4]
QUARTERS = np.array([[0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5], [0, 0.5, 0.5, 1], [0.5, 0.5, 1, 1]])


def aligner(network, text_encoder=None):
    model = TrainedModel(network.spec, {}, None, (), (), {"scale": 0.3}, {}, network)
    return Aligner(model, text_encoder)


@torch.no_grad()
@pytest.mark.parametrize("decoder", DECODERS)
def test_attention_is_that_of_the_step_that_writes_the_word(decoder):
    network = random_model(decoder=decoder)
    found = aligner(network).by_token(REGIONS, [[7], IDS])[1]
    if decoder == "transformer":
        plain, seen = plain_copy(network), []
        last = plain.transformer.decoder.layers[-1].multihead_attn
        hook = last.register_forward_pre_hook(lambda module, inputs: seen.append(inputs))
        plain.decode(*plain.encode(FEATURES[None]), torch.tensor([[BOS, *IDS]]))
        hook.remove()
        expected = last(*seen[0], average_attn_weights=False)[1][0].transpose(0, 1)
    else:
        steps = recurrent_steps(network.decoder, decoder, encode_one(network, FEATURES), IDS)
        expected = torch.stack([weights for _, weights in steps])[:, None]
    np.testing.assert_allclose(found, expected[:-1], atol=1e-5)


@torch.no_grad()
def test_the_constraint_is_drawn_from_the_first_head():
    network, text_encoder = random_model(), random_model(seed=1)
    words, weights = aligner(network, text_encoder).by_word(REGIONS, TOKENIZER.decode(IDS))
    text = encode_one(text_encoder, torch.tensor([*IDS, EOS]))[:-1, :8]
    assert words == ["w1", "w5", "w0"]
    np.testing.assert_allclose(
        weights, (0.3 * text @ encode_one(network, FEATURES)[:, :8].T).softmax(1), atol=1e-5
    )


def test_a_mask_is_the_three_best_bells():
    weights, boxes = np.array([0.4, 0.1, 0.3, 0.2]), QUARTERS * [40, 20, 40, 20]
    expected = sum(
        weights[n] / 0.9 * np.exp(-(((7.5 - x) / 20) ** 2 + ((3.5 - y) / 10) ** 2) / 2)
        for n, (x, y) in {0: (10, 5), 2: (10, 15), 3: (30, 15)}.items()
    )
    assert gaussian_mask(weights, boxes, (40, 20))[3, 7] == pytest.approx(expected)


def test_pointing_counts_centres_inside_any_box():
    found = Pointing()
    found.add_phrase(
        np.array([0.1, 0.7, 0.1, 0.1]), QUARTERS, [(0, 0, 0.1, 0.1), (0.7, 0.2, 0.8, 0.3)]
    )
    found.add_phrase(np.array([0.7, 0.1, 0.1, 0.1]), QUARTERS, [(0.4, 0, 1, 1)])
    assert (found.best_region, found.random_region, found.picture_centre) == (1, 0.75, 1)


def test_the_histogram_buckets_pixels_by_their_total_weight():
    found = Pointing()
    found.add_nouns(np.array([0.1, 0.35, 0, 2.5]), QUARTERS)
    assert {n: count for n, count in enumerate(found.pixels) if count} == {
        0: 2500,
        3: 2500,
        19: 2500,
    }


def test_a_scenes_phrases_have_its_objects_boxes():
    scene = make_scene(1)
    for caption in scene_phrases(Sample(1, "1.png", (128, 128), scene.captions())):
        named = {
            (*caption.words[p.words.start : p.words.stop], p.boxes[0][0] * 128)
            for p in caption.phrases
        }
        assert named == {(thing.colour, thing.shape, thing.box[0]) for thing in scene.things}
    with pytest.raises(UserError, match="--entities"):
        scene_phrases(Sample(1, "1.png", (1, 1), ["A dog."]))


def test_entities_boxes_are_scaled_and_shared(tmp_path):
    box = "<bndbox><xmin>{}</xmin><ymin>10</ymin><xmax>100</xmax><ymax>50</ymax></bndbox>"
    files = {
        "Sentences/7.txt": "[/EN#1/people Two men] on [/EN#2/scene a road] by "
        "[/EN#3/other/x a car] .\r\n",
        "Annotations/7.xml": "<annotation><size><width>200</width><height>100</height></size>"
        f"<object><name>1</name><name>3</name>{box.format(20)}</object>"
        f"<object><name>1</name>{box.format(50)}</object><object><name>2</name></object></annotation>",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    photo = Sample("x", "7_abc.jpg", (224, 224), [])
    (caption,) = Entities(tmp_path).phrases(photo)
    first, second = (0.1, 0.1, 0.5, 0.5), (0.25, 0.1, 0.5, 0.5)
    assert [(p.words, p.boxes) for p in caption.phrases] == [
        (range(2), [first, second]),
        (range(6, 8), [first]),
    ]
    (tmp_path / "Annotations/7.xml").write_text("<annotation>")
    with pytest.raises(UserError, match=r"7\.xml is not a whole annotation"):
        Entities(tmp_path).phrases(photo)
