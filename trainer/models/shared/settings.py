"""The sections of a recipe that describe the papers' model."""

from typing import Literal, Self

from pydantic import Field, model_validator

from paracap.trainer.settings import Count, Fraction, Positive, Section


class ModelSettings(Section):
    width: Count = Field(default=256, description="The size of the hidden vectors.")
    heads: Count = Field(
        default=4, description="The number of attention heads. It must divide the width."
    )
    feed_forward: Count = Field(
        default=1024, description="The inner size of the feed-forward layers."
    )
    encoder_layers: Count = Field(default=2, description="The number of blocks in the encoder.")
    decoder_layers: Count = Field(
        default=2, description="The number of blocks in the `transformer` decoder."
    )
    activation: Literal["gelu", "relu"] = Field(
        default="gelu", description="The activation function of the feed-forward layers."
    )
    dropout: Fraction = Field(
        default=0.1,
        description="The dropout rate, on the inputs and wherever `nn.Transformer` has dropout.",
    )
    decoder: str = "transformer"  # A recipe checks it against the installed decoders.
    lstm_size: Count = Field(
        default=512, description="The number of units in each LSTM of `att2in` and `updown`."
    )
    attention_size: Count = Field(
        default=512, description="The inner size of the attention in `att2in` and `updown`."
    )
    lstm_dropout: Fraction = Field(
        default=0.5,
        description="The dropout rate on the words and the output of `att2in` and `updown`.",
    )

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads ({self.heads})")
        return self


class BridgeSettings(Section):
    """How sentences stand in for pictures, in a recipe that has the `bridge` task."""

    extractor: str | None = Field(
        default=None,
        description="The SigLIP to use, by hub name or folder. By default, that of the shards or "
        "of `--from`, or else the default extractor.",
    )
    vectors: Count = Field(
        default=2, description="So many sentences of each set in a `--text` file get a vector."
    )
    tokens: Count = Field(default=4, description="A vector becomes so many inputs of the encoder.")
    stored_sentences: int = Field(
        default=8192,
        ge=0,
        description="The model keeps at most so many sentences' vectors, and reads a picture as a "
        "mean of the nearest.",
    )
    sharpness: Positive = Field(
        default=100.0, description="That mean's weights are a softmax of this times the cosines."
    )
