"""The recipe keys of a pretrained model."""

from typing import Literal

from pydantic import Field

from paracap.trainer.settings import Count, Section


class PretrainedSettings(Section):
    train: Literal["lora", "layers", "language_model"] = Field(
        default="layers",
        description="Train LoRA adapters, the language model's layers, or those and its "
        "embeddings and output layer too.",
    )
    vision: Literal["frozen", "connector", "tower"] = Field(
        default="frozen",
        description="Also train the connector to the language model, or that and the whole vision "
        "tower. Both need shards that hold pictures.",
    )
    lora_rank: Count = Field(default=16, description="The rank of the adapters.")
    lora_alpha: Count = Field(
        default=32, description="An adapter's output is scaled by this, divided by the rank."
    )
    prompt: str = Field(
        default="Provide a short caption for this image.",
        description="The instruction that follows a picture.",
    )
    paraphrase_prompt: str = Field(
        default="Say this in other words:", description="The instruction before a sentence."
    )
    resolution: Count | None = Field(
        default=None,
        description="The side of a picture in pixels. The default is that of the shards, or else "
        "the model's own.",
    )
    tiles: bool | None = Field(
        default=None,
        description="Let SmolVLM or Idefics3 also see a picture as enlarged tiles. The default is "
        "as in the shards, or else false.",
    )
