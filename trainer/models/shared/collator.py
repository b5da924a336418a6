"""Pictures and sentences, packed as the papers' model reads them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from paracap.data_shards.format.records import Regions
from paracap.trainer.models.protocols import Groups
from paracap.trainer.models.shared.bridge import Array, Bridged, BridgeSpec
from paracap.trainer.models.shared.packing import Layout, Sentences, Targets, Vectors
from paracap.trainer.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class PackingCollator:
    tokenizer: Tokenizer
    feature_size: int
    bridge: BridgeSpec | None = None

    def pictures(self, pictures: Sequence[Regions]) -> Vectors | Bridged:
        if self.bridge:
            blank = [np.zeros((1, self.feature_size), np.float16)]
            return Bridged.of_pictures([one.features for one in pictures] or blank, self.bridge)
        if not pictures:
            return Vectors(torch.zeros(1, self.feature_size), Layout(1, 1))
        features = np.concatenate([regions.features for regions in pictures])
        layout = Layout.of([len(regions.features) for regions in pictures])
        return Vectors(torch.from_numpy(features), layout)

    def sentence_vectors(self, vectors: Array, noise: Array) -> Bridged:
        """Batch what the bridge learns from. Both are [sentences, feature size]."""
        assert self.bridge
        layout = Layout(len(vectors), self.bridge.tokens)
        return Bridged(torch.from_numpy(vectors), layout, torch.from_numpy(noise))

    def inputs_of(self, picture: Regions) -> int:
        return len(picture.features)

    def sentences(self, token_ids: Sequence[Sequence[int]]) -> Sentences:
        """Each sentence gets the end mark, so that none is empty."""
        return Sentences.of([[*ids, self.tokenizer.end_id] for ids in token_ids or [[]]])

    def targets(self, sources: Sentences | Vectors | Bridged, groups: Groups) -> Targets:
        return Targets.of(groups, self.tokenizer.start_id, self.tokenizer.end_id)
