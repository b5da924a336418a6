"""Images and sentences, packed as the encoder reads them."""

from collections.abc import Sequence

import numpy as np
import torch

from paracap.data_shards.format.records import Regions
from paracap.trainer.models.shared.packing import Layout, Sentences, Vectors
from paracap.trainer.text.tokenizer import EOS


def pack_regions(images: Sequence[Regions]) -> Vectors:
    features = np.concatenate([regions.features for regions in images])
    layout = Layout.of([len(regions.features) for regions in images])
    return Vectors(torch.from_numpy(features), layout)


def pack_sentences(sentences: Sequence[Sequence[int]]) -> Sentences:
    """With EOS, so that none is empty."""
    return Sentences.of([[*ids, EOS] for ids in sentences])
