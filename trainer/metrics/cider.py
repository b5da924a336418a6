"""CIDEr-D (Vedantam et al., 2015), which pycocoevalcap reports as CIDEr."""

import numpy as np

from paracap.trainer.metrics.ngrams import CorpusCounts, Floats, Integers, OrderCounts

SIGMA = 6.0
SCALE = 10.0


def cider_d(corpus: CorpusCounts) -> Floats:
    """The score of each image, with document frequencies from this corpus's references."""
    images = corpus.reference_images
    similarity = np.mean([_similarity(corpus, counts) for counts in corpus.orders], axis=0)
    # pycocoevalcap measures length in bigrams, so no word and one word are equally long.
    candidate_bigrams = np.maximum(corpus.candidate_lengths - 1, 0)
    reference_bigrams = np.maximum(corpus.reference_lengths - 1, 0)
    penalty = np.exp(-((candidate_bigrams[images] - reference_bigrams) ** 2) / (2 * SIGMA**2))
    totals = _sum_by(images, similarity * penalty, len(corpus.candidate_lengths))
    return SCALE * totals / np.bincount(images)


def _similarity(corpus: CorpusCounts, counts: OrderCounts) -> Floats:
    """The clipped cosine of TF-IDF vectors between each reference and its image's candidate."""
    candidates, references = counts.candidates, counts.references
    image_count, reference_count = len(corpus.candidate_lengths), len(corpus.reference_lengths)
    idf = _inverse_document_frequency(corpus, counts)
    candidate_weights = candidates.count * idf[candidates.ngram]
    reference_weights = references.count * idf[references.ngram]

    in_candidate = candidate_weights[counts.shared_candidate_rows]
    in_reference = reference_weights[counts.shared_reference_rows]
    products = _sum_by(
        references.sentence[counts.shared_reference_rows],
        np.minimum(in_candidate, in_reference) * in_reference,
        reference_count,
    )
    candidate_squares = _sum_by(candidates.sentence, candidate_weights**2, image_count)
    reference_squares = _sum_by(references.sentence, reference_weights**2, reference_count)
    norms = np.sqrt(candidate_squares[corpus.reference_images] * reference_squares)
    return products / np.where(norms > 0, norms, 1.0)


def _inverse_document_frequency(corpus: CorpusCounts, counts: OrderCounts) -> Floats:
    """A document is all the references of an image. An n-gram in none counts as being in one."""
    images = corpus.reference_images[counts.references.sentence]
    # A plain np.unique hashes, which is many times slower than sorting these nearly sorted keys.
    keys = np.sort(images * counts.distinct + counts.references.ngram)
    once_an_image = keys[np.diff(keys, prepend=-1) > 0]
    frequency = np.bincount(once_an_image % counts.distinct, minlength=counts.distinct)
    idf: Floats = np.log(len(corpus.candidate_lengths) / np.maximum(frequency, 1))
    return idf


def _sum_by(groups: Integers, values: Floats, group_count: int) -> Floats:
    return np.bincount(groups, weights=values, minlength=group_count).astype(np.float64)
