"""Each family's fast path against transformers' own processor, forward pass and `generate`."""

import os
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.vision_language import tower
from paracap.data_shards.extractors.vision_language.base_weights import BaseWeights
from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint
from paracap.data_shards.extractors.vision_language.geometry import picture_geometry
from paracap.data_shards.extractors.vision_language.picture_size import set_picture_size
from paracap.data_shards.format.records import Regions, Sample
from paracap.trainer.artifacts.model_folder import load_info
from paracap.trainer.bench.random_models import transformers_model
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.inference.generation import search
from paracap.trainer.models.placement import ON_THE_HOST, Placement
from paracap.trainer.models.pretrained import loading
from paracap.trainer.models.pretrained.settings import PretrainedSettings
from paracap.trainer.tasks import TASKS
from paracap.trainer.tasks.base import TaskContext
from tests.pretrained_models import FAMILIES

pytestmark = pytest.mark.slow

CAPTIONS = [
    ["a red circle", "the dog runs to the left of a square", "é"],
    ["a cross"],
    ["x y", "z"],
]
CASES = [*FAMILIES, "idefics3 tiles", "idefics3 16"]


def photos():
    chance = np.random.default_rng(0)
    sizes = [(40, 40), (20, 70), (64, 30)]
    return [Image.fromarray(chance.integers(0, 256, (*size, 3), np.uint8)) for size in sizes]


class Both:
    """Our model, and the same model as transformers' users run it."""

    def __init__(self, folder, resolution=None, tiles=False):
        self.spec = replace(
            load_info(folder).spec, settings=PretrainedSettings(train="language_model")
        )
        self.ours, self.tokenizer = self.spec.build().eval(), self.spec.tokenizer
        base = self.spec.base
        self.theirs, self.processor = transformers_model(base.folder).eval(), base.load_processor()
        self.size = set_picture_size(self.processor, base, resolution, tiles), tiles
        extractor = tower.VisionTower(base, resolution, tiles, "cpu")
        with pytest.MonkeyPatch.context() as patch:  # Storing them in fp16 would hide small faults.
            patch.setattr(tower, "as_half", lambda vectors, _: vectors)
            self.regions = [extractor.extract([extractor.prepare(one)])[0] for one in photos()]
        assert self.regions[0].features.shape[1] == extractor.identity["feature_size"]

    def inputs(self, source, answer=None):
        if isinstance(source, str):
            question = [
                {"type": "text", "text": f"{self.spec.settings.paraphrase_prompt}\n{source}"}
            ]
        else:
            question = [{"type": "image", "image": source}]
            question.append({"type": "text", "text": self.spec.settings.prompt})
        turns = [{"role": "user", "content": question}]
        if answer:
            turns.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
        options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
        return self.processor.apply_chat_template(
            turns, add_generation_prompt=not answer, **options
        )

    def log_probabilities(self, source, ids):
        """Of each token of an answer and of its end, from one plain row."""
        inputs, tail = self.inputs(source), torch.tensor([[*ids, self.tokenizer.end_id]])
        for key in inputs.keys() & {"attention_mask", "token_type_ids", "mm_token_type_ids"}:
            filler = torch.full_like(tail, key == "attention_mask")
            inputs[key] = torch.cat([inputs[key], filler], 1)
        inputs["input_ids"] = torch.cat([inputs["input_ids"], tail], 1)
        log_p = self.theirs(**inputs).logits[0, -tail.numel() - 1 : -1].log_softmax(1)
        return log_p, log_p.gather(1, tail.T)

    def task(self, name, **settings):
        task = TASKS.load(name)
        context = TaskContext(self.spec, None, 6, lambda: CAPTIONS)
        return task(task.settings_class(**settings), context)

    @property
    def samples(self):
        return [Sample(n, "", (1, 1), CAPTIONS[n], one) for n, one in enumerate(self.regions)]

    def caption_loss(self):
        """Of all the captions, from transformers' own forward pass."""
        pairs = zip(photos(), CAPTIONS, strict=True)
        encode = self.tokenizer.encode
        return -sum(self.log_probabilities(p, encode(t))[1].sum() for p, ts in pairs for t in ts)

    def seeing(self, placement=ON_THE_HOST, **settings):
        """Build a model with its vision side, and return it with its loss of all the captions."""
        spec = replace(self.spec, settings=PretrainedSettings(**settings), picture_size=self.size)
        kind = TASKS.load("caption")
        task = kind(kind.settings_class(label_smoothing=0.0), TaskContext(spec, None, 6, list))
        pictures = map(Regions.of_picture, photos())
        samples = [replace(one, regions=next(pictures)) for one in self.samples]
        network = spec.build(placement).eval()
        return network, task.losses(network, task.prepare(samples, 0))["caption"]

    def assert_same_gradients(self, ours, theirs, network=None):
        assert ours.item() == pytest.approx(theirs.item(), rel=1e-5, abs=1e-5)
        weights = (network or self.ours).network.named_parameters()
        named = {name: weight for name, weight in weights if weight.requires_grad}
        found = torch.autograd.grad(ours, list(named.values()))
        wanted = torch.autograd.grad(theirs, list(map(self.theirs.get_parameter, named)))
        for name, one, other in zip(named, found, wanted, strict=True):
            assert (one - other).norm() <= 1e-4 * other.norm() + 1e-6, name


@pytest.fixture(scope="module")
def both(vision_language_model):
    @cache
    def build(case):
        family, _, setting = case.partition(" ")
        resolution = int(setting) if setting.isdecimal() else None
        return Both(vision_language_model(family), resolution, setting == "tiles")

    return build


@pytest.mark.parametrize("case", CASES)
def test_the_caption_loss_and_its_gradients_are_transformers(both, case):
    model = both(case)
    task = model.task("caption", label_smoothing=0.0)
    ours = task.losses(model.ours, task.prepare(model.samples, 0))["caption"]
    model.assert_same_gradients(ours, model.caption_loss())


@pytest.mark.parametrize("case", CASES)
def test_a_vision_side_that_trains_gets_transformers_gradients(both, case):
    model = both(case)
    network, ours = model.seeing(train="language_model", vision="tower")
    (theirs := model.caption_loss()).backward(retain_graph=True)
    used = {name for name, one in model.theirs.named_parameters() if one.grad is not None}
    assert {f"network.{name}" for name in used} == network.weights_of(network.parts()).keys()
    model.assert_same_gradients(ours, theirs, network)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_connector_can_train_alone_behind_frozen_matrices_in_bf16(both, family):
    model, settings = both(family), {"train": "lora", "vision": "connector"}
    torch.manual_seed(0)
    narrow, ours = model.seeing(Placement(frozen_type=torch.bfloat16), **settings)
    connector = narrow.weights_of(["vision"])
    assert connector and all(re.search("connector|projector|merger", name) for name in connector)
    held = [weight for weight in narrow.parameters() if weight.dtype == torch.bfloat16]
    assert len(held) > 14 and not any(weight.requires_grad for weight in held)

    def round_matrices(weight):
        weight.data = weight.data.to(next(types)).float()

    types = (weight.dtype for weight in narrow.parameters())
    torch.manual_seed(0)
    wide, theirs = model.seeing(Placement(round_matrices), **settings)
    trained = [list(one.weights_of(one.parts()).values()) for one in (narrow, wide)]
    torch.testing.assert_close(*map(torch.autograd.grad, (ours, theirs), trained))


@pytest.mark.parametrize("family", FAMILIES)
def test_stored_vectors_and_pictures_both_train_under_bf16_autocast(both, family):
    model, narrow = both(family), Placement(frozen_type=torch.bfloat16)
    network = replace(model.spec, settings=PretrainedSettings(train="lora")).build(narrow)
    task = model.task("caption", label_smoothing=0.0)
    halves = (replace(one, features=one.features.astype(np.float16)) for one in model.regions)
    samples = [replace(one, regions=next(halves)) for one in model.samples]
    with torch.autocast("cpu", torch.bfloat16):
        losses = [task.losses(network, task.prepare(samples, 0))["caption"]]
        losses.append(model.seeing(narrow, vision="tower")[1])
    sum(losses).backward()
    assert [one.item() for one in losses] == pytest.approx([model.caption_loss().item()] * 2, 0.03)


def test_a_model_that_is_too_large_takes_bf16_and_then_more_devices(both):
    model = both("idefics3")
    whole = 4 * model.theirs.num_parameters()

    def types(share):
        network, _ = model.seeing(Placement(room={torch.device("cpu"): int(share * whole)}))
        return {weight.dtype for weight in network.parameters()}

    assert types(1) == {torch.float32} and torch.bfloat16 in types(0.9)

    def spread_over(count, share):
        room = {torch.device("cuda", number): int(share * whole) for number in range(count)}
        return loading.spread(model.spec.base.skeleton(), {}, room)

    assert spread_over(2, 1) == {} and set(spread_over(2, 0.8).values()) == {0, 1}
    with pytest.raises(UserError, match="the 2 GPUs have room for"):
        spread_over(2, 0.4)


def test_a_model_that_is_spread_gives_the_same_captions(both, monkeypatch):
    """Without GPUs, every module goes to the CPU, through the hooks that move its inputs."""
    model, room = both("gemma3"), {torch.device("cuda", number): 2**30 for number in (0, 1)}
    places = dict.fromkeys(("model.vision_tower", "model.multi_modal_projector", "lm_head"), "cpu")
    monkeypatch.setattr(loading, "spread", lambda *_: places | {"model.language_model": "cpu"})
    network, _ = model.seeing(Placement(room=room))
    sources = network.spec.collator.pictures(list(map(Regions.of_picture, photos())))
    found = search([network], [sources], Decoding(2, 1.0, 6))
    plain = search([model.ours], [model.spec.collator.pictures(model.regions)], Decoding(2, 1.0, 6))
    assert [one.tokens for (one,) in found] == [one.tokens for (one,) in plain]
    assert network.network.hf_device_map.keys() > places.keys()


def test_extraction_loads_the_vision_side_alone(vision_language_model, monkeypatch):
    names, read = [], BaseWeights.read
    monkeypatch.setattr(BaseWeights, "read", lambda s, name: names.append(name) or read(s, name))
    base = Checkpoint(vision_language_model("llava"))
    extractor = tower.VisionTower(base, None, False)
    extractor.extract([extractor.prepare(photos()[0])])
    assert sorted(names) == sorted(filter(base.is_vision_weight, base.shapes()))


@pytest.mark.parametrize("case", CASES)
def test_the_config_alone_tells_how_many_tokens_a_picture_takes(both, case):
    model = both(case)
    base = model.spec.base
    found = picture_geometry(base.load_config(), base.family, *model.size, photos()[0].size)
    assert (found.tokens, found.feature_size) == model.regions[0].features.shape


@pytest.mark.parametrize("family", FAMILIES)
def test_the_paraphrase_loss_and_its_gradients_are_transformers(both, family):
    model = both(family)
    task = model.task("paraphrase", label_smoothing=0.0)
    ours = task.losses(model.ours, task.prepare(model.samples, 0))["paraphrase"]
    pairs = [(a, b) for texts in CAPTIONS for a in texts for b in texts if a != b]
    encode = model.tokenizer.encode
    lead = model.processor.decode(encode("a"))[:-1]
    theirs = -sum(model.log_probabilities(lead + a, encode(b))[1].sum() for a, b in pairs)
    model.assert_same_gradients(ours, theirs)


def assert_tokens_follow_the_template(model, text="A dog, and a café."):
    whole = model.inputs(photos()[0], text)["input_ids"][0].tolist()
    sources = model.spec.collator.pictures(model.regions[:1])
    ours = model.spec.collator.targets(sources, [[model.tokenizer.encode(text)]])
    tokens = ours.rows.tokens[0].tolist()
    assert tokens == whole[: len(tokens)]
    assert model.tokenizer.decode(ours.labels[:-1].tolist()) == text
    return whole[len(tokens) :]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_caption_is_the_answer_of_the_template_and_ends_as_a_turn_does(both, family):
    model = both(family)
    rest = assert_tokens_follow_the_template(model)
    end = model.processor.tokenizer.eos_token_id if family == "llava" else rest[0]
    assert model.tokenizer.end_id == end


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.usefixtures("either_shapes")
def test_a_batchs_captions_are_those_of_generate_one_by_one(both, case, beam):
    model = both(case)
    tokenizer, sources = model.tokenizer, model.spec.collator.pictures(model.regions)
    found = search([model.ours], [sources], Decoding(beam, 1.0, 12, n_best=beam))
    assert len({best.log_probability for best, *_ in found}) == 3
    for photo, hypotheses in zip(photos(), found, strict=True):
        for one in hypotheses:
            wanted = model.log_probabilities(photo, one.tokens)[1].sum().item()
            assert one.log_probability == pytest.approx(wanted, abs=1e-3)
        if beam == 1:
            inputs = model.inputs(photo)
            made = model.theirs.generate(
                **inputs,
                max_new_tokens=13,
                min_new_tokens=1,
                eos_token_id=tokenizer.end_id,
                forced_eos_token_id=tokenizer.end_id,
                suppress_tokens=list(tokenizer.banned_ids),
            )
            assert made[0, inputs["input_ids"].shape[1] : -1].tolist() == hypotheses[0].tokens


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.usefixtures("either_shapes")
def test_sources_can_leave_a_decoding_and_beams_can_change_places(both, family):
    model = both(family)
    start, tensor = model.tokenizer.start_id, torch.tensor
    with torch.no_grad():
        state = model.ours.start(model.spec.collator.pictures(model.regions), 4)
        state.step(tensor([start] * 3))
        state.select(tensor([0, 0, 1, 1, 2, 2]))
        state.step(tensor([50, 51, 52, 53, 54, 55]))
        state.select(tensor([3, 2, 5, 5]), tensor([1, 2]))
        found = state.step(tensor([60, 61, 62, 63]))
    paths = [(1, [53, 60]), (1, [52, 61]), (2, [55, 62]), (2, [55, 63])]
    wanted = [model.log_probabilities(photos()[source], ids)[0][-1] for source, ids in paths]
    torch.testing.assert_close(found, torch.stack(wanted), atol=1e-4, rtol=1e-4)


def test_the_policy_loss_is_of_the_distribution_without_banned_tokens(both):
    model = both("idefics3")
    task, sources = (
        model.task("self_critical", samples=2),
        model.spec.collator.pictures(model.regions),
    )
    samples = [[[50, 51], [52]], [[53], [54, 55, 56]], [[57], [58]]]
    advantages = torch.tensor([[1.0, -1.0], [0.5, -0.5], [2.0, -2.0]])
    ours, theirs = task.policy_loss(model.ours, sources, sources, samples, advantages), 0
    for photo, drafts, weights in zip(photos(), samples, advantages, strict=True):
        for ids, weight in zip(drafts, weights, strict=True):
            log_p, chosen = model.log_probabilities(photo, ids)
            allowed = torch.ones_like(log_p)
            allowed[:, list(model.tokenizer.banned_ids)] = allowed[0, model.tokenizer.end_id] = 0
            theirs -= weight * (chosen[:, 0] - (log_p.exp() * allowed).sum(1).log()).sum()
    model.assert_same_gradients(ours, theirs)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_special_tokens_spelling_stays_text(both, family):
    model = both(family)
    tokenizer = model.tokenizer
    for token in (model.spec.collator.picture_id, tokenizer.end_id):
        text = f"a {model.processor.decode([token])} b"
        assert not {tokenizer.end_id, *tokenizer.banned_ids} & set(tokenizer.encode(text))
        assert tokenizer.decode(tokenizer.encode(text)) == text
    spec = replace(model.spec, settings=PretrainedSettings(prompt=text))
    with pytest.raises(UserError, match="a special token"):
        spec.collator.check_prompts()


@pytest.mark.parametrize("family", ["idefics3", "gemma3"])
@pytest.mark.parametrize("train", ["lora", "layers", "language_model"])
def test_just_the_intended_weights_get_a_gradient_under_recomputation(both, family, train):
    model = both(family)
    network = replace(model.spec, settings=PretrainedSettings(train=train)).build()
    network.enable_recomputation()
    task = model.task("caption")
    task.losses(network.train(), task.prepare(model.samples, 0))["caption"].backward()
    weights = dict(network.named_parameters())
    moved = {name for name, weight in weights.items() if weight.grad is not None}
    assert moved == network.weights_of(task.parts).keys()
    assert not any(
        map(model.spec.base.is_vision_weight, (n.removeprefix("network.") for n in weights))
    )
    wanted = {
        "lora": {name for name in weights if "lora_" in name},
        "layers": {name for name in weights if "embed" not in name and "lm_head" not in name},
        "language_model": set(weights),
    }
    assert moved == wanted[train] and len(moved) >= 14


@pytest.mark.parametrize(
    ("family", "resolution", "tiles", "message"),
    [
        ("llava", 64, False, "takes only 32 pixels"),
        ("gemma3", None, True, "cannot cut a picture into tiles"),
        ("idefics3", 20, False, "a multiple of 16, up to 32"),
    ],
)
def test_a_picture_size_that_the_model_cannot_take_is_refused(
    vision_language_model, family, resolution, tiles, message
):
    with pytest.raises(UserError, match=message):
        tower.VisionTower(Checkpoint(vision_language_model(family)), resolution, tiles)


def test_a_resolution_bounds_the_area_of_a_picture_that_keeps_its_shape(vision_language_model):
    extractor = tower.VisionTower(Checkpoint(vision_language_model("qwen3_vl")), 16, False)
    assert extractor.prepare(photos()[0]).layout["grid"] == [2, 2]
    assert extractor.prepare(Image.new("RGB", (900, 2))).layout["grid"][0] == 1


@pytest.mark.parametrize("name", os.environ.get("PARACAP_TEST_MODELS", "").split())
def test_a_real_models_template_and_processor(name):
    """It downloads, so it runs only for the hub names or folders in PARACAP_TEST_MODELS."""
    model = Both(Checkpoint.find(name).folder)
    assert assert_tokens_follow_the_template(model)[0] == model.tokenizer.end_id
    task = model.task("caption", label_smoothing=0.0)
    ours = task.losses(model.ours, task.prepare(model.samples[2:], 0))["caption"]
    ids = map(model.tokenizer.encode, CAPTIONS[2])
    theirs = -sum(model.log_probabilities(photos()[2], one)[1].sum() for one in ids)
    model.assert_same_gradients(ours, theirs)
