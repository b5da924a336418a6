import weakref
from collections import Counter
from dataclasses import replace

import pytest
import torch

from paracap import UserError
from paracap.data_shards.common.normalization import Normalizer
from paracap.trainer.metrics.reward import hashed_words, reward, training_frequencies
from paracap.trainer.text import train_tokenizer
from paracap.trainer.text.tokenizer import BOS, EOS, PAD, UNK
from tests.decoding.test_search import slow_scorer, total
from tests.reference import pair_scorer
from tests.support import DECODERS, WORDS, build_task, gradients, random_model, random_samples

SAMPLES = random_samples()
LIMIT = 4


def make_task(samples=SAMPLES, settings=None, **given):
    given = {"max_length": LIMIT, **given}
    return build_task("self_critical", settings or {}, samples, **given)


def log_probability(score, features, ids):
    """Under the sampler's own distribution: with its bans, and with no choice at the limit."""
    total = 0
    for length, (log_p, word) in enumerate(zip(score(features, ids), [*ids, EOS], strict=True)):
        banned = [PAD, BOS, UNK] if length else [PAD, BOS, UNK, EOS]
        if length < LIMIT:
            total += log_p.index_fill(0, torch.tensor(banned), -torch.inf).log_softmax(0)[word]
    return total


@pytest.mark.parametrize("baseline", ["greedy", "leave_one_out"])
@pytest.mark.parametrize("decoder", DECODERS)
def test_the_loss_is_the_policy_gradient_of_the_samples(decoder, baseline):
    model = random_model(decoder=decoder).train()
    model.decoder.softmax.bias.data[EOS] += 1
    task = make_task(settings={"baseline": baseline, "samples": 3})
    batch = task.prepare(SAMPLES, 0)
    torch.manual_seed(0)
    fast = task.losses(model, batch)
    torch.manual_seed(0)
    found = task.draft(model, model.encode(batch.source))
    drafts = [[one.tokens for one in image] for image in found]
    rewards, score, slow = task.rewards(drafts, batch.references), pair_scorer(model), 0
    assert {LIMIT} < {len(ids) for some in drafts for ids in some[:3]}
    for sample, some, earned in zip(SAMPLES, drafts, rewards.tolist(), strict=True):
        features = torch.tensor(sample.regions.features).float()
        for n, ids in enumerate(some[:3]):
            usual = earned[3] if baseline == "greedy" else sum(earned[:n] + earned[n + 1 :]) / 2
            slow -= (earned[n] - usual) * log_probability(score, features, ids)
    assert abs(slow.item()) > 0.01
    torch.testing.assert_close(fast["self_critical"], slow, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        gradients(fast["self_critical"], model), gradients(slow, model), atol=1e-4, rtol=1e-3
    )
    assert fast["reward"].item() == pytest.approx(rewards[:, :3].sum().item())
    fast["self_critical"].backward()
    assert {
        name.split(".")[0] for name, p in model.named_parameters() if p.grad is not None
    } == set(task.parts)


def test_reference_weight_adds_the_likelihood_of_one_caption_that_a_sample_could_be():
    texts = [[f"{WORDS[0]} unheard {WORDS[1]}"], [" ".join(WORDS[:6])] * 2, ["unheard"]]
    samples = [replace(one, captions=some) for one, some in zip(SAMPLES, texts, strict=False)]
    model, losses = random_model(), []
    for weight in (0.0, 0.3):
        task = make_task(samples, {"samples": 2, "reference_weight": weight})
        torch.manual_seed(0)
        losses.append(task.losses(model, task.prepare(samples, 0))["self_critical"] / 2)
    likelihood = sum(
        log_probability(pair_scorer(model), torch.tensor(one.regions.features).float(), ids)
        for one, ids in zip(samples, ([4, 5], [4, 5, 6, 7]), strict=False)
    )
    torch.testing.assert_close(losses[1] - losses[0], -0.3 * likelihood)
    assert not any(task.losses(model, task.prepare([], 0)).values())


def test_samples_come_from_the_distribution_that_is_differentiated():
    model, task = random_model(), make_task(settings={"samples": 4000})
    torch.manual_seed(0)
    (found,) = task.draft(model, model.encode(task.prepare(SAMPLES[:1], 0).source))
    drafts = [one.tokens for one in found]
    features = torch.tensor(SAMPLES[0].regions.features).float()
    for ids, count in Counter(map(tuple, drafts)).most_common(3):
        chance = log_probability(pair_scorer(model), features, list(ids)).exp().item()
        assert count == pytest.approx(4000 * chance, abs=4 * count**0.5)


@pytest.mark.parametrize("decoder", DECODERS)
def test_the_decoders_dropout_is_off_and_comes_back(decoder):
    calm = random_model(decoder=decoder)
    noisy = random_model(decoder=decoder, dropout=0.5, lstm_dropout=0.5)
    noisy.decoder.train()
    task, losses = make_task(), []
    for model in (calm, noisy):
        torch.manual_seed(0)
        losses.append(task.losses(model, task.prepare(SAMPLES, 0)))
    torch.testing.assert_close(*losses)
    assert noisy.decoder.training


def test_an_empty_share_weighs_nothing():
    model, task = random_model(), make_task()
    sums = task.losses(model, task.prepare([], 0))
    assert not any(sums.values())
    assert not any(gradient.any() for gradient in gradients(sums["self_critical"], model))


@pytest.mark.parametrize("kind", ["word", "unigram", "bpe"])
def test_every_tokenizer_earns_the_reward_of_the_words(kind):
    references = [
        ["A dog runs home.", "A rare aardvark."],
        ["Two cats sleep.", "猫が寝る"],
        ["A dog."],
    ]
    samples = [
        replace(sample, captions=texts) for sample, texts in zip(SAMPLES, references, strict=False)
    ]
    made = [["a dog runs", "a dog"], ["two cats", "猫が"], ["a dog", "two"]]
    tokenizer = train_tokenizer(
        kind, [text for texts in made for text in texts], Normalizer(True, True), 1, 300
    )
    task = make_task(samples, tokenizer=tokenizer, max_length=30)
    earned = task.rewards([list(map(tokenizer.encode, texts)) for texts in made], references)
    words = ([list(map(hashed_words, texts)) for texts in side] for side in (made, references))
    expected = reward(*words, training_frequencies(references))
    torch.testing.assert_close(earned, torch.tensor(expected).float())
    assert earned[1, 1] > 0.5
    assert task.rewards([[[UNK], tokenizer.encode("two")]], references[:1]).tolist() == [[0, 0]]


@pytest.mark.parametrize("decoder", DECODERS)
def test_sampling_under_autocast_takes_no_weights_gradient_away(decoder):
    model, task = random_model(decoder=decoder).train(), make_task()
    with torch.autocast("cpu", torch.bfloat16):
        loss = task.losses(model, task.prepare(SAMPLES, 0))["self_critical"]
    loss.backward()
    assert [name for name, w in model.decoder.named_parameters() if w.grad is None] == []


def test_a_released_task_has_forgotten_its_table():
    task = make_task()
    table = weakref.ref(task.frequencies)
    assert table() is task.frequencies
    task.release()
    assert table() is None


@pytest.mark.parametrize("decoder", DECODERS)
def test_the_kl_term_is_the_log_ratio_to_the_start_and_lowers_the_reward(decoder):
    model, start = (random_model(seed, decoder=decoder) for seed in (0, 1))
    plain = make_task()
    context = replace(plain.context, starting_model=lambda: start)
    task = type(plain)(plain.settings.model_copy(update={"kl_weight": 0.5}), context)
    batch = task.prepare(SAMPLES, 0)
    torch.manual_seed(0)
    sums = task.losses(model, batch)
    torch.manual_seed(0)
    encoded = model.encode(batch.source)
    drafts = [[one.tokens for one in image] for image in task.draft(model, encoded)]
    ratios = torch.tensor(
        [
            [
                total(slow_scorer(model, one.regions), ids)
                - total(slow_scorer(start, one.regions), ids)
                for ids in some
            ]
            for one, some in zip(SAMPLES, drafts, strict=True)
        ]
    )
    assert sums["kl"].item() == pytest.approx(ratios.sum().item(), abs=1e-3)
    advantages = task.advantages(task.rewards(drafts, batch.references) - 0.5 * ratios)
    expected = task.policy_loss(model, batch.source, encoded, drafts, advantages)
    torch.testing.assert_close(sums["self_critical"], expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("key", ["kl_weight", "image_text_weight"])
def test_a_reward_that_lacks_its_model_is_refused(key):
    with pytest.raises(UserError, match=key):
        make_task(settings={key: 1.0})
