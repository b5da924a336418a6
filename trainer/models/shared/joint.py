"""One encoder and one decoder for both text and images (Masumura et al., Figure 1)."""

from collections.abc import Callable

from torch import nn

from paracap.trainer.models.protocols import Decoder
from paracap.trainer.models.shared.decoder import TransformerDecoder
from paracap.trainer.models.shared.embeddings import ImageEmbedding, TextEmbedding
from paracap.trainer.models.shared.encoder import Encoder
from paracap.trainer.models.shared.layers import Architecture
from paracap.trainer.models.shared.packing import Sentences, Vectors
from paracap.trainer.models.shared.recurrent import RecurrentDecoder

DECODERS: dict[str, Callable[[Architecture], Decoder]] = {
    "transformer": TransformerDecoder,
    "att2in": RecurrentDecoder,
    "updown": RecurrentDecoder,
}

# The parts that each kind of transfer keeps. The embeddings go with the encoder that they feed.
TRANSFERS: dict[str, tuple[str, ...]] = {
    "none": (),
    "encoder": ("text_embedding", "image_embedding", "encoder"),
    "decoder": ("decoder",),
    "both": ("text_embedding", "image_embedding", "encoder", "decoder"),
}


class JointModel(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape
        self.text_embedding = TextEmbedding(shape)
        self.image_embedding = ImageEmbedding(shape)
        self.encoder = Encoder(shape)
        self.decoder = DECODERS[shape.decoder](shape)

    def encode(self, source: Sentences | Vectors) -> Vectors:
        """Eq. 9 and 10, for sentences or for the features of regions."""
        if isinstance(source, Sentences):
            embedded = self.text_embedding(source.tokens, source.positions)
        else:
            embedded = self.image_embedding(source.values)
        return Vectors(self.encoder(embedded, source.layout), source.layout)
