"""The `model` section of a recipe: the sizes of the papers' model."""

from typing import Literal, Self

from pydantic import Field, model_validator

from paracap.trainer.settings import Count, Fraction, Section


class ModelSettings(Section):
    width: Count = Field(default=256, description="Size of the hidden vectors.")
    heads: Count = Field(default=4, description="Attention heads; they must divide the width.")
    feed_forward: Count = Field(default=1024, description="Inner size of the feed-forward layers.")
    encoder_layers: Count = Field(default=2, description="Blocks of the shared encoder.")
    decoder_layers: Count = Field(default=2, description="Blocks of the `transformer` decoder.")
    activation: Literal["gelu", "relu"] = Field(
        default="gelu", description="In the feed-forward layers."
    )
    dropout: Fraction = Field(
        default=0.1, description="Wherever `nn.Transformer` has it, and on inputs."
    )
    decoder: str = "transformer"  # A recipe checks it against the installed decoders.
    lstm_size: Count = Field(default=512, description="`att2in`, `updown`: units of each LSTM.")
    attention_size: Count = Field(
        default=512, description="`att2in`, `updown`: inner size of the attention."
    )
    lstm_dropout: Fraction = Field(
        default=0.5, description="`att2in`, `updown`: on the words and the output."
    )

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads ({self.heads})")
        return self
