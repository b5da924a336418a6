from collections import Counter
from itertools import product

import pytest
import torch

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.normalization import Normalizer
from paracap.trainer.decoding.beam import _top, beam_search
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.decoding.rules import Rules
from paracap.trainer.inference.generation import search
from paracap.trainer.text.tokenizer import EOS, SPECIAL_IDS
from paracap.trainer.text.words import WordTokenizer
from tests.reference import pair_scorer, plain_copy
from tests.support import DECODERS, WORDS, random_model, random_samples, tiny_spec

pytestmark = pytest.mark.usefixtures("either_shapes")
THREE_WORDS = WordTokenizer(WORDS[:3], Normalizer())
IMAGES = [sample.regions for sample in random_samples((1,) * 6)]
pack_regions = tiny_spec().collator.pictures


def lively_model(seed=0, **settings):
    """Its sentences depend on the image, and end at different steps."""
    model = random_model(seed, **settings)
    model.image_embedding.projection.weight.data *= 5
    model.decoder.softmax.weight.data *= 3
    for block in getattr(model.decoder, "blocks", []):
        block.cross_attention.out.weight.data *= 4
    model.decoder.softmax.bias.data[EOS] += 1
    return model


def slow_scorer(model, regions):
    score, features = pair_scorer(model), torch.tensor(regions.features).float()
    return lambda ids: score(features, ids).detach()


def total(score, ids):
    return sum(row[word].item() for row, word in zip(score(ids), [*ids, EOS], strict=True))


def slow_beam(score, words, width, limit, penalty):
    """One source, no cache, and no leaving early."""
    beams, finished = [([], 0.0)], []
    for length in range(limit + 1):
        allowed = [*(words if length < limit else []), *([EOS] if length else [])]
        grown = []
        for ids, so_far in beams:
            log_p = score(ids)[-1]
            grown += [([*ids, word], so_far + log_p[word].item()) for word in allowed]
        grown.sort(key=lambda beam: -beam[1])
        finished += [beam for beam in grown[:width] if beam[0][-1] == EOS]
        beams = [beam for beam in grown if beam[0][-1] != EOS][:width]
    finished.sort(key=lambda beam: -beam[1] / len(beam[0]) ** penalty)
    return [ids[:-1] for ids, _ in finished]


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_wide_beam_equals_exhaustive_search(decoder):
    model = lively_model(tokenizer=THREE_WORDS, decoder=decoder)
    sentences = [list(ids) for n in range(1, 5) for ids in product(range(4, 7), repeat=n)]
    scorers = [slow_scorer(model, regions) for regions in IMAGES[:3]]
    totals = [[(ids, total(score, ids)) for ids in sentences] for score in scorers]
    winners = set()
    for penalty in (0.0, 0.7, 2.0):
        found = search([model], [pack_regions(IMAGES[:3])], Decoding(120, penalty, 4, n_best=7))
        for hypotheses, every in zip(found, totals, strict=True):
            best = sorted(every, key=lambda pair: -pair[1] / (len(pair[0]) + 1) ** penalty)[:7]
            assert [h.tokens for h in hypotheses] == [ids for ids, _ in best]
            assert [h.log_probability for h in hypotheses] == pytest.approx(
                [p for _, p in best], abs=1e-4
            )
            winners.add(tuple(best[0][0]))
    assert len(winners) > 1


@pytest.mark.parametrize(("width", "penalty"), [(2, 0.0), (3, 1.0), (5, 0.5)])
@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.usefixtures("either_library")
def test_a_narrow_beam_in_a_batch_equals_a_slow_one_for_each_image(width, penalty, decoder):
    model = lively_model(decoder=decoder)
    found = search([model], [pack_regions(IMAGES)], Decoding(width, penalty, 6, n_best=2))
    for hypotheses, regions in zip(found, IMAGES, strict=True):
        expected = slow_beam(slow_scorer(model, regions), range(4, 13), width, 6, penalty)
        assert [h.tokens for h in hypotheses] == expected[:2]


def test_greedy_takes_the_likeliest_allowed_word_while_images_leave_the_batch():
    model = lively_model(seed=3)
    found = [h for (h,) in search([model], [pack_regions(IMAGES)], Decoding(1, 0.0, 8))]
    assert len({len(h.tokens) for h in found}) > 1
    for hypothesis, regions in zip(found, IMAGES, strict=True):
        score = slow_scorer(model, regions)
        for length, word in enumerate([*hypothesis.tokens, EOS][:8]):
            allowed = [*range(4, 13), *([EOS] if length else [])]
            assert word == max(allowed, key=score(hypothesis.tokens)[length].__getitem__)
        assert hypothesis.log_probability == pytest.approx(
            total(score, hypothesis.tokens), abs=1e-4
        )


@pytest.mark.parametrize("options", [{"beam": 1}, {"beam": 4}, {"sample": True}])
def test_a_model_that_never_ends_or_wants_special_tokens_still_writes_words(options):
    model = random_model()
    model.decoder.softmax.bias.data[list(SPECIAL_IDS)] = 30
    model.decoder.softmax.bias.data[EOS] = -30
    for (hypothesis,) in search(
        [model], [pack_regions(IMAGES)], Decoding(1, 1.0, 5).changed(**options)
    ):
        assert len(hypothesis.tokens) == 5
        assert min(hypothesis.tokens) >= len(SPECIAL_IDS)


@pytest.mark.parametrize("temperature", [1.0, 2.5])
@pytest.mark.parametrize("decoder", DECODERS)
def test_samples_follow_the_models_distribution(temperature, decoder):
    model, generator = (
        lively_model(tokenizer=THREE_WORDS, decoder=decoder),
        torch.Generator().manual_seed(0),
    )
    decoding = Decoding(1, 0.0, 3, n_best=4000, sample=True, temperature=temperature)
    found = search([model], [pack_regions(IMAGES[:2])], decoding, generator)
    for samples, regions in zip(found, IMAGES[:2], strict=True):
        score = slow_scorer(model, regions)
        counts = Counter(h.tokens[0] for h in samples)
        expected = (score([])[0, 4:] / temperature).softmax(0).tolist()
        assert [counts[word] / 4000 for word in (4, 5, 6)] == pytest.approx(expected, abs=0.025)
        for hypothesis in samples[:20]:
            assert hypothesis.log_probability == pytest.approx(
                total(score, hypothesis.tokens), abs=1e-4
            )


@pytest.mark.parametrize("candidates", [3, 200, 5000, 5023])
def test_the_shortlist_finds_what_topk_finds(candidates):
    scores = torch.randn(4, candidates, generator=torch.Generator().manual_seed(0))
    scores[0, -1], scores[1, :3] = 9, torch.tensor([7.0, 8.0, 9.0])
    torch.testing.assert_close(tuple(_top(scores, 5)), tuple(scores.topk(min(5, candidates))))


def test_the_benchmarks_baseline_finds_the_same_sentence():
    model = lively_model()
    model.decoder.softmax.bias.data[list(SPECIAL_IDS)] = -50
    ours = search([model], [pack_regions(IMAGES[:1])], Decoding(3, 0.0, 5, n_best=3))[0]
    features = torch.tensor(IMAGES[0].features).float()[None]
    assert plain_copy(model).eval().beam_search(features, 3, 5)[0].tolist() in [
        h.tokens for h in ours
    ]


def test_an_ensemble_of_all_decoders_searches_the_mean_of_their_probabilities():
    models = [lively_model(decoder=decoder) for decoder in DECODERS]
    found = search(models, [pack_regions(IMAGES)] * 3, Decoding(3, 1.0, 5, n_best=2))
    for hypotheses, regions in zip(found, IMAGES, strict=True):
        members = [slow_scorer(model, regions) for model in models]

        def score(ids, members=members):
            return torch.stack([member(ids).exp() for member in members]).mean(0).log()

        assert [h.tokens for h in hypotheses] == slow_beam(score, range(4, 13), 3, 5, 1.0)[:2]
        assert hypotheses[0].log_probability == pytest.approx(
            total(score, hypotheses[0].tokens), abs=1e-4
        )


@pytest.mark.parametrize(
    "options",
    [{"seed": 1}, {"sample": True, "beam": 5}, {"sample": True, "length_penalty": 0.0}],
)
def test_an_option_that_would_do_nothing_is_refused(options):
    with pytest.raises(UserError, match="sampling"):
        Decoding(3, 1.0, 9).changed(**options)


def test_more_samples_than_a_beam_may_hold_come_in_rounds():
    decoding = Decoding(3, 1.0, 3).changed(sample=True, n_best=305)
    found = search([lively_model()], [pack_regions(IMAGES[:2])], decoding)
    assert list(map(len, found)) == [305, 305]


class _Scripted:
    """It says word 4 so many times and would then end. Any other beam costs a little a token."""

    sources, device = 1, torch.device("cpu")

    def __init__(self, length):
        self.steps, self._length, self._on_script = 0, length, torch.tensor([True])

    def step(self, tokens, ended=None):
        self._on_script &= (tokens == 4) | (self.steps == 0)
        log_p = torch.full((len(tokens), 6), -9.0)
        log_p[:, 5] = -1.0
        log_p[self._on_script, 4 if self.steps < self._length else EOS] = -0.5
        self.steps += 1
        return log_p

    def select(self, rows, sources=None):
        self._on_script = self._on_script[rows]


@pytest.mark.parametrize("length", [8, 70])
def test_a_searchs_steps_follow_the_caption_and_not_the_limit(length):
    state = _Scripted(length)
    ((found,),) = beam_search(state, Rules.of(THREE_WORDS, 10_000), 3, 1.0, 1, usual_length=20)
    assert found.tokens == [4] * length and state.steps < 2 * length + 5


def test_the_cache_grows_with_long_sentences_and_changes_none():
    model = lively_model()
    model.decoder.softmax.bias.data[EOS] -= 50
    ((found,),) = search([model], [pack_regions(IMAGES[:1])], Decoding(2, 1.0, 70))
    assert len(found.tokens) == 70
    expected = total(slow_scorer(model, IMAGES[0]), found.tokens)
    assert found.log_probability == pytest.approx(expected, rel=1e-4)
